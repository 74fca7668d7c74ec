"""What a pod's warm standby imports. It is told in a variable, so that it can begin before the group is whole."""

import json

from oarlock.api.base import Json
from oarlock.api.spec import TrainingJobSpec


def standby_variables(spec: TrainingJobSpec) -> dict[str, str]:
    preload, trainer = spec.recovery.preload, spec.trainer
    if not spec.has_standby:
        return {}
    imports: Json = {"modules": preload or [], "workers": spec.workers_per_node}
    if trainer is not None:
        model_type = (trainer.model.config or {}).get("model_type")
        arguments = {
            "gpus_per_node": spec.gpus_per_node,
            "model_types": [model_type if str(model_type).isidentifier() else "llama"],
            "lora": trainer.lora is not None,
        }
        imports["call"] = ["oarlock_trainer.warm", "preload", arguments]
    return {"OARLOCK_STANDBY": json.dumps(imports)}
