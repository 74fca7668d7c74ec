"""The Training Operator's PyTorchJob, kubeflow.org/v1."""

from oarlock.api.base import Json
from oarlock.api.recovery import Recovery
from oarlock.cli.convert import pods
from oarlock.cli.convert.source import Source, shown

_ROLES = ("Worker", "Master")
_RENDEZVOUS = ("rdzvBackend", "rdzvPort", "rdzvHost", "rdzvId", "rdzvConf", "standalone")


def convert(spec: Source) -> Json:
    by_role = spec.part("pytorchReplicaSpecs")
    roles = [by_role.part(role) for role in _ROLES if role in by_role]
    counts = [1 if (count := role.take("replicas", int)) is None else count for role in roles]
    if not sum(counts):
        raise spec.error("pytorchReplicaSpecs", "needs a Master or a Worker with replicas")
    used = [role for role, count in zip(roles, counts, strict=True) if count]
    fields = {"nodes": sum(counts), **_pods(used)}
    elastic, policy = spec.part("elasticPolicy"), spec.part("runPolicy")
    for source, field in ((elastic, "nProcPerNode"), (spec, "nprocPerNode")):
        if "processesPerNode" not in fields and (
            count := pods.processes_per_node(source, field, fields["gpusPerNode"])
        ):
            fields["processesPerNode"] = count
    fields |= _elasticity(elastic, fields["nodes"])
    fields["recovery"] = {"maxRestarts": _max_restarts(used, policy, elastic)}
    fields |= {field: policy.take(field) for field in ("suspend", "activeDeadlineSeconds", "ttlSecondsAfterFinished")}
    policy.drop("cleanPodPolicy", "a finished job's pods stay, with their logs, until it is deleted")
    fields["scheduling"] |= _scheduling(policy.part("schedulingPolicy"))
    return fields


def _pods(roles: list[Source]) -> Json:
    templates = [role.take("template", dict) or {} for role in roles]
    for role, template in zip(roles[1:], templates[1:], strict=True):
        for path, value in pods.differences(templates[0], template):
            what = "its absence" if value is None else shown(value)
            message = f"{what} is not carried over: all nodes are alike, and follow the Worker"
            role.notes.append(role.document.problem((*role.path, "template", *path), message))
    return pods.spec_fields(templates[0], "pytorch", roles[0])


def _elasticity(elastic: Source, replicas: int) -> Json:
    for field in _RENDEZVOUS:
        elastic.drop(field, "Oarlock sets up the rendezvous")
    elastic.drop("metrics", "an elastic job grows whenever there is room")
    fewest, most = elastic.take("minReplicas", int), elastic.take("maxReplicas", int)
    if most is not None and most != replicas:
        elastic.note("maxReplicas", f"becomes nodes: the job asks for {most} from the start, and not for {replicas}")
    nodes = most or replicas
    return {"nodes": nodes, "minNodes": fewest if fewest != nodes else None}


def _max_restarts(roles: list[Source], policy: Source, elastic: Source) -> int | None:
    kinds = [role.take("restartPolicy", str) or "OnFailure" for role in roles]
    for role, kind in zip(roles, kinds, strict=True):
        if kind == "ExitCode":
            role.note("restartPolicy", "ExitCode is not carried over: list the lasting ones in recovery.fatalExitCodes")
        elif kind == "Always" or (kind == "Never" and set(kinds) != {"Never"}):
            role.note("restartPolicy", f"{kind} is not carried over: all workers restart together, after a failure")
    for source, field in ((elastic, "maxRestarts"), (policy, "backoffLimit")):
        if (limit := source.take(field, int)) is not None and (set(kinds) != {"Never"} or source is elastic):
            return int(limit)
        if limit is not None:
            source.note(field, f"{limit} is not carried over: with restartPolicy Never, nothing restarts")
    if set(kinds) == {"Never"}:
        return 0
    roles[0].note("restartPolicy", f"restarts had no limit; recovery.maxRestarts allows {Recovery().max_restarts}")
    return None


def _scheduling(policy: Source) -> Json:
    for field in ("minAvailable", "minResources"):
        policy.drop(field, "the gang is the job's nodes, or its minNodes")
    names = {
        "queue": "queue",
        "priorityClass": "priorityClassName",
        "scheduleTimeoutSeconds": "placementTimeoutSeconds",
    }
    return {ours: policy.take(theirs) for theirs, ours in names.items() if theirs in policy}
