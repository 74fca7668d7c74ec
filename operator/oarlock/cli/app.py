"""The commands and their options. Each hands over to a module of its own, imported only then."""

import atexit
import gc
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer._completion_shared import Shells, get_completion_script

from oarlock.cli import options, sending_commands
from oarlock.cli.options import Format, ManifestFormat
from oarlock.cli.terminal import EXIT_FAILED, print_json
from oarlock.client.kubectl import Kubectl
from oarlock.client.messages import UserError, remark, size_text

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        print(f"oarlock {metadata.version('oarlock')}")
        raise typer.Exit


@app.callback()
def _before(
    ctx: typer.Context,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Submit, run, check and follow TrainingJobs, with or without a cluster."""
    # As with kubectl, these may stand before the command or after it.
    given = {"namespace": namespace, "context": context, "kubeconfig": kubeconfig}
    ctx.default_map = {str(ctx.invoked_subcommand): given}


@app.command()
def run(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A YAML or JSON file, a folder of them, or -.")],
    folder: Annotated[Path, typer.Option("--dir", help="Stands in for the checkpoint volume.")] = Path("checkpoints"),
    mount: options.Mounts = None,
    nodes: Annotated[int | None, typer.Option(help="Instead of spec.nodes.")] = None,
    gpus_per_node: Annotated[int | None, typer.Option(help="Instead of spec.gpusPerNode.")] = None,
    processes_per_node: Annotated[int | None, typer.Option(help="Instead of spec.processesPerNode.")] = None,
    job: Annotated[str | None, typer.Option(help="The job's name, if the file holds several.")] = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Leave out the workers' own output.")] = False,
    output: options.Output = Format.TEXT,
) -> None:
    """Run a job on this machine. Ctrl-C saves; running again resumes."""
    if sys.platform != "linux":
        raise UserError("oarlock run needs Linux, as the agent does; use WSL or a container")
    from oarlock.cli.local import run

    given = {"nodes": nodes, "gpusPerNode": gpus_per_node, "processesPerNode": processes_per_node}
    overrides = {field: value for field, value in given.items() if value is not None}
    folders = options.given_folders(mount or [])
    raise typer.Exit(run.run(file, run.Options(folder, job, overrides, folders, quiet, output is Format.JSON)))


@app.command()
def check(
    files: options.Files,
    estimate: Annotated[bool, typer.Option(help="Also estimate memory and checkpoint size.")] = True,
    parameters: Annotated[
        int | None, typer.Option(parser=options.parameter_count, metavar="COUNT", help="The model's size, as in 7.5B.")
    ] = None,
    gpu_memory: Annotated[
        int, typer.Option(parser=options.memory_bytes, metavar="SIZE", help="Of one GPU, for the advice.")
    ] = "80GB",  # type: ignore[assignment]
    data: Annotated[bool, typer.Option("--data", help="Also read the data, and show what would be learned.")] = False,
    storage: Annotated[bool, typer.Option("--storage", help="Also try the job's bucket, as its start would.")] = False,
    mount: options.Mounts = None,
    output: options.Output = Format.TEXT,
) -> None:
    """Validate job files without a cluster, and estimate memory and storage."""
    from oarlock.cli import check

    chosen = check.Options(estimate, parameters, gpu_memory, data, options.given_folders(mount or []), storage)
    if not check.check(files, chosen, output is Format.JSON):
        raise typer.Exit(EXIT_FAILED)


app.command(cls=sending_commands.WithCommand)(sending_commands.submit)
app.command()(sending_commands.upload)


@app.command("list")
def list_jobs(
    selector: Annotated[str, typer.Option("--selector", "-l", help="Of labels, as for kubectl.")] = "",
    everywhere: options.Everywhere = False,
    output: options.Output = Format.TEXT,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """List jobs, with their GPUs, queue, progress and time left."""
    from oarlock.cli import listing
    from oarlock.client import jobs

    stored = jobs.listed(Kubectl(namespace, context, kubeconfig), selector, everywhere)
    listing.show(stored, everywhere, output is Format.JSON)


@app.command()
def nodes(
    lift: Annotated[str | None, typer.Option(metavar="NODE", help="End this node's quarantine.")] = None,
    everywhere: options.Everywhere = False,
    output: options.Output = Format.TEXT,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """List the quarantined nodes with their evidence, or lift a quarantine."""
    from oarlock.cli.nodes import show
    from oarlock.client import nodes

    kubectl = Kubectl(namespace, context, kubeconfig)
    found = nodes.quarantines(kubectl, everywhere) if lift is None else nodes.lift(kubectl, lift, everywhere)
    if lift is None or output is Format.JSON:
        show(found, kubectl.where, everywhere, output is Format.JSON)
    else:
        print(f"{lift}: the quarantine is lifted")


@app.command()
def watch(
    name: options.Name,
    timeout: options.Timeout = None,
    output: options.Output = Format.TEXT,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Follow a job to its end, and exit with its outcome."""
    from oarlock.cli import watch

    raise typer.Exit(watch.watch(Kubectl(namespace, context, kubeconfig), name, timeout, output is Format.JSON))


@app.command()
def logs(
    name: options.Name,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the job ends.")] = False,
    failed: Annotated[bool, typer.Option("--failed", "--previous", "-p", help="The last attempt that failed.")] = False,
    attempt: Annotated[int | None, typer.Option(min=1, help="Only this attempt.")] = None,
    node: Annotated[int | None, typer.Option(min=0, help="Only the node with this index.")] = None,
    tail: Annotated[int | None, typer.Option(min=0, help="Only this many last lines of each node.")] = None,
    timestamps: Annotated[bool, typer.Option("--timestamps", help="Show when each line was written.")] = False,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    claim: options.Claim = None,
    sub_path: options.SubPath = None,
    image: options.Image = None,
    url: options.Url = None,
) -> None:
    """Print all nodes' output as one stream, or that of a failed attempt."""
    if follow + failed + (attempt is not None) > 1:
        raise typer.BadParameter("give only one of --follow, --failed and --attempt")
    from oarlock.cli.logs import show
    from oarlock.client import logs, volume_access

    chosen = logs.Options(attempt, failed, node, tail, volume_access.Whereabouts(claim, sub_path, image, url))
    lines = (logs.follow if follow else logs.so_far)(Kubectl(namespace, context, kubeconfig), name, chosen)
    show(name, lines, timestamps, live=follow)


@app.command()
def suspend(
    name: options.Name,
    wait: Annotated[bool, typer.Option(help="Return once it has saved and its pods are gone.")] = True,
    timeout: options.Timeout = None,
    output: options.Output = Format.TEXT,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Save a job and free its pods."""
    from oarlock.cli import watch

    watch.suspend(Kubectl(namespace, context, kubeconfig), name, wait, timeout, output is Format.JSON)


@app.command()
def resume(
    name: options.Name,
    output: options.Output = Format.TEXT,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Let a suspended job go on."""
    from oarlock.cli import watch

    watch.resume(Kubectl(namespace, context, kubeconfig), name, output is Format.JSON)


@app.command()
def checkpoints(
    name: options.OptionalName = None,
    folder: Annotated[Path | None, typer.Option("--dir", help="List the folder of a local run instead.")] = None,
    output: options.Output = Format.TEXT,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    claim: options.Claim = None,
    sub_path: options.SubPath = None,
    image: options.Image = None,
    url: options.Url = None,
) -> None:
    """List a job's checkpoints, also after it is deleted."""
    if bool(name or url) == (folder is not None):
        raise typer.BadParameter("give either a job's name or --dir or --url")
    from oarlock.cli import checkpoints
    from oarlock.client.volume import on_this_machine

    if folder is not None:
        return checkpoints.show(on_this_machine(folder), output is Format.JSON)
    from oarlock.client import volume_access

    kubectl = Kubectl(namespace, context, kubeconfig)
    whereabouts = volume_access.Whereabouts(claim, sub_path, image, url)
    with volume_access.opened(kubectl, str(name), whereabouts) as opened:
        return checkpoints.show(opened, output is Format.JSON)


@app.command()
def download(
    name: options.Name,
    step: Annotated[
        str | None,
        typer.Option(
            "--step",
            parser=options.step_choice,
            metavar="STEP",
            help="final, latest, best or a number. By default final if it is there, or else latest.",
        ),
    ] = None,
    path: Annotated[str | None, typer.Option(help="Instead, any file or folder in the job's store.")] = None,
    to: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Where it goes. By default ./NAME.")] = None,
    output: options.Output = Format.TEXT,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    claim: options.Claim = None,
    sub_path: options.SubPath = None,
    image: options.Image = None,
    url: options.Url = None,
) -> None:
    """Copy a job's model or a checkpoint to this machine, and verify it."""
    if step and path:
        raise typer.BadParameter("give only one of --step and --path")
    from oarlock.client import download, volume_access

    kubectl = Kubectl(namespace, context, kubeconfig)
    whereabouts = volume_access.Whereabouts(claim, sub_path, image, url)
    with volume_access.opened(kubectl, name, whereabouts) as opened:
        destination, files = download.download(opened, step, path, to or Path(name))
    total = sum(file.size for file in files)
    if output is Format.JSON:
        print_json({"path": str(destination), "files": len(files), "sizeBytes": total})
    else:
        print(f"{destination}: {len(files)} file{'s' * (len(files) > 1)}, {size_text(total)}, verified")


def _copy_of(field: str, metavar: str = "FOLDER") -> Any:
    return typer.Option(metavar=metavar, help=f"This machine's copy of trainer.{field}, if that is a path in the pod.")


@app.command()
def export(
    to: Annotated[Path, typer.Option(metavar="FOLDER", help="A new folder for the model.")],
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="The job's name. Or give --dir or --url.")] = None,
    step: Annotated[
        str, typer.Option("--step", parser=options.step_choice, metavar="STEP", help="latest, best or a number.")
    ] = "latest",
    folder: Annotated[Path | None, typer.Option("--dir", help="A run's folder, or one checkpoint's.")] = None,
    adapter_only: Annotated[
        bool, typer.Option("--adapter-only", help="The LoRA adapter, and no merged model.")
    ] = False,
    model: Annotated[Path | None, _copy_of("model.nameOrPath")] = None,
    tokenizer: Annotated[Path | None, _copy_of("model.tokenizer")] = None,
    chat_template: Annotated[Path | None, _copy_of("model.chatTemplate", "FILE")] = None,
    adapter: Annotated[Path | None, _copy_of("lora.adapter")] = None,
    output: options.Output = Format.TEXT,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    claim: options.Claim = None,
    sub_path: options.SubPath = None,
    image: options.Image = None,
    url: options.Url = None,
) -> None:
    """Make a model for from_pretrained out of any checkpoint, with no GPU and no data."""
    if not (name or folder or url) or (folder and (name or url)):
        raise typer.BadParameter("give one of NAME, --dir and --url")
    from oarlock.cli import export as command
    from oarlock.client import volume_access

    given = {"nameOrPath": model, "tokenizer": tokenizer, "chatTemplate": chat_template, "adapter": adapter}
    request = command.Request(step, to, {field: str(p.absolute()) for field, p in given.items() if p}, adapter_only)
    if place := folder or url:
        manifest = command.from_store(place, request)
    else:
        whereabouts = volume_access.Whereabouts(claim, sub_path, image)
        manifest = command.from_job(Kubectl(namespace, context, kubeconfig), str(name), whereabouts, request)
    if output is Format.JSON:
        print_json({"path": str(to), "step": manifest.step, "evalLoss": manifest.eval_loss})
    else:
        loss = "" if manifest.eval_loss is None else f", with evaluation loss {manifest.eval_loss:.4g}"
        print(f"{to}: the model of step {manifest.step}{loss}")


@app.command()
def convert(
    files: options.Files,
    output: Annotated[ManifestFormat, typer.Option("--output", "-o", help="Of the result.")] = ManifestFormat.YAML,
) -> None:
    """Turn a Kubeflow PyTorchJob or TrainJob into a TrainingJob."""
    from oarlock.cli.convert import command

    if not command.convert(files, output is ManifestFormat.JSON):
        raise typer.Exit(EXIT_FAILED)


@app.command()
def schema() -> None:
    """Print the JSON Schema of a TrainingJob, for an editor."""
    from oarlock.api import editor_schema

    print(editor_schema.text(), end="")


@app.command()
def completion(shell: Annotated[Shells, typer.Argument(metavar="SHELL", help="bash, zsh, fish or pwsh.")]) -> None:
    """Print the completion script for a shell."""
    print(get_completion_script(prog_name="oarlock", complete_var="_OARLOCK_COMPLETE", shell=shell))


def main() -> None:
    from typer._completion_classes import completion_init

    gc.set_threshold(50_000)  # Imports make many objects and little garbage.
    atexit.register(gc.freeze)  # Spares the last collection.
    completion_init()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    as_plugin = os.path.basename(sys.argv[0]).startswith("kubectl-")
    try:
        app(prog_name="kubectl oarlock" if as_plugin else "oarlock")
    except UserError as error:
        remark(f"error: {error}")
        sys.exit(EXIT_FAILED)
    except OSError as error:  # such as a full disk, or a folder that may not be written to
        remark(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        sys.exit(EXIT_FAILED)


def complete_for_kubectl() -> None:
    """kubectl completes a plugin's arguments by running `kubectl_complete-oarlock` with them."""
    from typer._completion_classes import BashComplete

    *words, incomplete = sys.argv[1:] or [""]
    completer = BashComplete(typer.main.get_command(app), {}, "oarlock", "")
    items = [item.value for item in completer.get_completions(words, incomplete) if item.value != incomplete]
    print(*items, ":4" if items else ":0", sep="\n")  # With 0, the shell offers files.
