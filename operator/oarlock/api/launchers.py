"""Finds commands that would undo Oarlock's set-up, or quietly train one model per pod."""

import re
import shlex
from collections.abc import Iterator
from pathlib import PurePosixPath

_SHELLS = ("sh", "bash", "dash", "zsh", "ash")
_PREFIXES = ("exec", "env", "time", "nice", "nohup", "uv", "poetry", "run", "then", "do", "else")
_MODULES = {
    "torch.distributed.run": ["torchrun"],
    "torch.distributed.launch": ["torchrun"],
    "accelerate.commands.launch": ["accelerate", "launch"],
    "deepspeed.launcher.runner": ["deepspeed"],
}
_SWITCHES = {
    *("-m", "--module", "--no-python", "--run-path", "--standalone", "--use-env", "--virtual-local-rank"),
    *("--multi-gpu", "--cpu", "--use-deepspeed", "--use-fsdp", "--same-network", "--debug", "--quiet", "-q"),
    *("--no-ssh", "--no-local-rank", "--no-ssh-check", "--force-multi", "--bind-cores-to-rank"),
}
_SET_BY_OARLOCK = re.compile(r"--(standalone|nnodes|node-rank|master-(addr|port)|rdzv-.*|max-restarts)")
_OUR_VARIABLE = re.compile(r"\$[({]?(PET_|MASTER_|RANK\b|WORLD_SIZE\b|OARLOCK_)")
_KEPT_BY_TORCHRUN = ("-m", "--module", "--no-python")
_RANK_FLAGS = {
    "accelerate launch": "--machine_rank $(PET_NODE_RANK) --num_machines $(PET_NNODES) "
    "--main_process_ip $(MASTER_ADDR) --main_process_port $(MASTER_PORT)",
    "deepspeed": "--node_rank $(PET_NODE_RANK) --num_nodes $(PET_NNODES) --master_addr $(MASTER_ADDR) "
    "--master_port $(MASTER_PORT) --no_ssh --hostfile FILE, with a line for each node",
}

Flag = tuple[str, list[str]]
"""Its name with dashes, and its words as written."""


def launcher_problem(command: list[str], nodes: int) -> str | None:
    """What is wrong, and the line to write instead."""
    for words in _simple_commands(command):
        problem = None
        if words[0] == "torchrun":
            problem = _torchrun_problem(words[1:])
        elif nodes > 1 and words[:2] == ["accelerate", "launch"]:
            problem = _rank_problem("accelerate launch", "--machine-rank", words[2:])
        elif nodes > 1 and words[0] == "deepspeed":
            problem = _rank_problem("deepspeed", "--node-rank", words[1:])
        if problem:
            return problem
    return None


def without_rendezvous_flags(command: list[str]) -> tuple[list[str], list[str]]:
    """A torchrun command without the flags that Oarlock sets, and their words. A shell line is left as it is."""
    words = next(_simple_commands(command), [""])
    start = len(command) - len(words) + 1
    if words[0] != "torchrun" or command[start:] != words[1:] or PurePosixPath(command[0]).name in _SHELLS:
        return command, []
    kept, wrong = _sort_out(words[1:])
    return [*command[:start], *kept], [word for _, flag_words in wrong for word in flag_words]


def _sort_out(torchrun_arguments: list[str]) -> tuple[list[str], list[Flag]]:
    flags, script = _split_flags(torchrun_arguments)
    wrong = [f for f in flags if _SET_BY_OARLOCK.fullmatch(f[0]) and not _OUR_VARIABLE.search(f[1][-1])]
    return [*(word for flag in flags if flag not in wrong for word in flag[1]), *script], wrong


def _torchrun_problem(arguments: list[str]) -> str | None:
    kept, wrong = _sort_out(arguments)
    if not wrong:
        return None
    names = ", ".join(name for name, _ in wrong)
    return f"torchrun {names} would undo Oarlock's set-up. Write: {_line(['torchrun', *kept])}"


def _rank_problem(launcher: str, rank_flag: str, arguments: list[str]) -> str | None:
    flags, script = _split_flags(arguments)
    if any(name == rank_flag and "$" in words[-1] for name, words in flags):
        return None
    kept = [name for name, _ in flags if name in _KEPT_BY_TORCHRUN]
    return (
        f"{launcher} without each pod's rank would train one model per pod. "
        f"Write: {_line(['torchrun', *kept, *script])} (or keep {launcher}, and add {_RANK_FLAGS[launcher]})"
    )


def _line(words: list[str]) -> str:
    return " ".join(word if "$" in word else shlex.quote(word) for word in words)


def _split_flags(arguments: list[str]) -> tuple[list[Flag], list[str]]:
    """A launcher's own flags end at the script. What follows is the script's."""
    flags = []
    while arguments and arguments[0].startswith("-"):
        name = arguments[0].partition("=")[0].replace("_", "-")
        alone = "=" in arguments[0] or name in _SWITCHES or "".join(arguments[1:2]).startswith("--")
        length = 1 if alone else 2
        flags.append((name, arguments[:length]))
        arguments = arguments[length:]
    return flags, arguments


def _simple_commands(words: list[str]) -> Iterator[list[str]]:
    """Each program that a command starts, by its plain name, with its arguments."""
    while words and (words[0] in _PREFIXES or re.match(r"\w+=", words[0])):
        words = words[1:]
    if not words:
        return
    program = PurePosixPath(words[0]).name
    if program in _SHELLS:
        at = next((at for at, word in enumerate(words[:-1]) if re.fullmatch(r"-[a-z]*c[a-z]*", word)), None)
        for part in _split_shell_line(words[at + 1]) if at else ():
            yield from _simple_commands(part)
    elif program.startswith("python") and "-m" in words[1:-1]:
        at = words.index("-m") + 1
        yield [*_MODULES.get(words[at], [program]), *words[at + 1 :]]
    else:
        yield [program, *words[1:]]


def _split_shell_line(text: str) -> Iterator[list[str]]:
    for line in text.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|")
        lexer.whitespace_split = True
        try:
            tokens = list(lexer)
        except ValueError:  # a quote that spans lines
            continue
        words: list[str] = []
        for token in [*tokens, ";"]:
            if token and not token.strip(";&|"):
                yield words
                words = []
            else:
                words.append(token)
