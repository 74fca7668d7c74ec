"""Compiles each block of the model, so that all layers share one graph and the time does not grow with the depth."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.fx.experimental._config
from torch._dynamo.callback import callback_handler
from torch._dynamo.exc import TorchDynamoException

from oarlock_trainer.model.blueprint import blocks_of
from oarlock_trainer.runtime import activity, devices
from oarlock_trainer.runtime.group import Group
from oarlock_trainer.step.comparison import Differs, objection, reason, require_close, tolerance
from oarlock_trainer.step.paths import Paths, announce

Function = Callable[..., Any]

_INSTEAD = "Nothing is compiled"
# Layers may differ in their window, and micro-batches in their number of rows.
_MOST_GRAPHS = 64


class Compiler:
    """Each function's first call proves it against the plain one. Short rows would have it tuned for the wrong size."""

    def __init__(self, backend: str, paths: Paths, device: torch.device, dtype: torch.dtype) -> None:
        self.compilations = 0
        self._backend, self._paths, self._device, self._dtype = backend, paths, device, dtype
        self._works, self._is_a_resume = paths.compiles is not False, paths.compiles is not None
        self._difference: str | None = None
        self._compiled: dict[Function, Function] = {}
        self._watching = contextlib.ExitStack()
        torch._dynamo.config.recompile_limit = _MOST_GRAPHS
        # A model's floats are constants. As symbols, they have each graph traced twice, and once past the cache.
        torch._dynamo.config.specialize_float = True
        # Or sizes that happen to be equal in the first micro-batch would be taken to be equal always.
        torch.fx.experimental._config.use_duck_shape = False
        callback_handler.register_start_callback(self._began)
        callback_handler.register_end_callback(lambda _: self._watching.close())

    def compile_blocks(self, model: torch.nn.Module, ragged: bool) -> None:
        """Shapes are symbolic from the start or never, so a step's graph does not depend on the steps before it."""
        blocks = list(blocks_of(model))
        for block in blocks:
            block.forward = functools.partial(self._run_block, block, block.forward, ragged)
        if not blocks:
            announce(_INSTEAD, "the model has no repeated blocks")

    def compiled(self, plain: Function) -> Function:
        """For a function that autograd does not see, on inputs of any size. It may overwrite the first."""

        def run(*arguments: Any) -> Any:
            self._prepare(plain, True, lambda function: [function(arguments[0].clone(), *arguments[1:])[0]])
            return self._call(plain, *arguments)

        return run

    def agree(self, group: Group) -> None:
        """Collective. If one rank has given up, all do, and `paths` gets the choice for a resume to keep.

        An error, such as a missing compiler, may be mended, and so only a difference is kept.
        """
        verdicts = group.gather((self._works, self._difference))
        self._works = all(works for works, _ in verdicts)
        if difference := next(filter(None, (difference for _, difference in verdicts)), None):
            self._paths.compiles, self._paths.objections[_INSTEAD] = False, difference
        elif self._paths.compiles is not False:
            self._paths.compiles = self._works or None

    def _run_block(self, block: Any, own_forward: Function, ragged: bool, /, *arguments: Any, **options: Any) -> Any:
        if not block.training:  # Evaluation would need graphs of its own, for shapes of its own.
            return own_forward(*arguments, **options)
        # transformers wraps it in the activation checkpoint, inside of which a graph with a break is not compiled.
        plain = type(block).forward.__wrapped__

        @torch.enable_grad()
        def result_and_gradient(function: Function) -> list[torch.Tensor]:
            hidden = arguments[0].detach().requires_grad_()
            result = function(block, hidden, *arguments[1:], **options)
            result = result if isinstance(result, torch.Tensor) else result[0]
            return [result.detach(), *torch.autograd.grad(result, hidden, hidden.detach())]

        self._prepare(plain, ragged, result_and_gradient)
        call = functools.partial(self._call, plain, block, **options)
        return (
            block._gradient_checkpointing_func(call, *arguments) if block.gradient_checkpointing else call(*arguments)
        )

    def _call(self, plain: Function, /, *arguments: Any, **options: Any) -> Any:
        if self._works:
            try:
                return self._compiled[plain](*arguments, **options)
            except TorchDynamoException as error:
                self._give_up(reason(error))
        return plain(*arguments, **options)

    def _prepare(self, plain: Function, dynamic: bool, outcome: Callable[[Function], list[torch.Tensor]]) -> None:
        if plain in self._compiled or not self._works:
            return
        self._compiled[plain] = torch.compile(plain, backend=self._backend, dynamic=dynamic)
        if self._is_a_resume:
            return
        with devices.same_random_state(self._device):
            why = objection(lambda: self._compare(plain, outcome))
        if why:
            self._give_up(why)

    def _compare(self, plain: Function, outcome: Callable[[Function], list[torch.Tensor]]) -> None:
        before = devices.random_state(self._device)
        expected = outcome(plain)
        draws = not torch.equal(before, devices.random_state(self._device))
        ours = outcome(self._compiled[plain])
        try:
            if not draws:  # Compiled dropout has other masks.
                require_close("compiled results", ours, expected, tolerance(self._dtype, self._device, True))
        except Differs as error:
            self._difference = reason(error)
            raise

    def _give_up(self, why: str) -> None:
        self._works = False
        announce(_INSTEAD, why)

    def _began(self, _: object) -> None:
        self.compilations += 1
        self._watching.enter_context(activity.watch("Compiling", announce=self.compilations == 1, runs_compilers=True))
