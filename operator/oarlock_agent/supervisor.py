"""The agent's main loop: obey the newest order, watch the attempt, and save first when the pod is told to go."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import select
import shutil
import signal
import time

from oarlock_agent import account, launch, processes, rundir, server, warm_start
from oarlock_agent.attempt import Attempt
from oarlock_agent.gpu_monitor import GpuMonitor
from oarlock_agent.peer_watch import PeerWatch
from oarlock_agent.pod_setup import PodSetup
from oarlock_agent.preflight import Preflight
from oarlock_agent.protocol import EXIT_TERMINATED, Action, Fault, Order, Outcome, Report, State
from oarlock_agent.settings import Settings, say
from oarlock_agent.uploading import Uploading

_ORDER_POLL_SECONDS = 0.05
_WORKER_POLL_SECONDS = 0.25
_LAST_REPORT_SECONDS = 3.0
_LAST_UPLOAD_SECONDS = 15.0


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._site = launch.prepare_site(settings.state_dir)
        self._setup = PodSetup(settings) if settings.code else None
        self._standby: int | None = None
        self._warm_by = 0.0
        self._peers: PeerWatch | None = None
        self._gpus = GpuMonitor(settings) if settings.gpus else None
        self._looked_after_attempt = 0
        self._preflight = Preflight(settings, self._site)
        setup, has_standby = self._setup.state if self._setup else None, warm_start.IMPORTS_VARIABLE in os.environ
        self._latest = server.LatestReport(Report(settings.pod_uid, setup=setup, warming=has_standby))
        self._order_text = b""
        self._order: Order | None = None
        self._done_sequence = 0
        self._newest_attempt = 0
        self._attempt: Attempt | None = None
        self._terminated_at: float | None = None
        self._announced_termination = False
        folder, url = settings.work_dir, settings.checkpoint_url
        self._uploading = Uploading(folder, url) if folder and url else None

    def run(self) -> int:
        alarm = self._listen_for_signals()
        processes.adopt_orphans()
        server.serve(self._latest, self._settings.address, self._settings.port)
        say("waiting for the rest of the group; a spare waits until it is needed")
        if self._settings.code is None or self._settings.code.requirements is None:
            self._warm_up()
        observed_at = 0.0
        while True:
            signalled = bool(select.select([alarm], [], [], _ORDER_POLL_SECONDS)[0] and os.read(alarm, 4096))
            ordered = self._read_order()
            stopping = self._attempt is not None and self._attempt.state is State.STOPPING
            if signalled or ordered or stopping or time.monotonic() > observed_at + _WORKER_POLL_SECONDS:
                observed_at = time.monotonic()
                exit_code = self._step()
                if exit_code is not None:
                    if self._uploading:
                        self._uploading.finish(_LAST_UPLOAD_SECONDS)
                    self._preflight.stop()
                    processes.send(processes.spared, signal.SIGKILL)
                    shutil.rmtree(rundir.memory_folder(self._settings.pod_uid), ignore_errors=True)
                    return exit_code

    def _warm_up(self) -> None:
        if self._standby in processes.spared:  # It has imported other packages.
            processes.send(filter(None, [self._standby]), signal.SIGKILL)
        if warm_start.IMPORTS_VARIABLE in os.environ:
            with self._preflight.opening() if self._settings.expects_probe else contextlib.nullcontext() as probe:
                self._standby = warm_start.start_standby(launch.pod_environment(self._site), probe)
            self._warm_by = time.monotonic() + warm_start.WARMING_SECONDS
            processes.spared.update(filter(None, [self._standby]))
        if self._settings.expects_probe and self._standby is None:
            self._preflight.warm_up()

    def _is_warming(self) -> bool:
        is_importing = self._standby in processes.spared and not warm_start.is_warm(self._site)
        return is_importing and time.monotonic() < self._warm_by

    def _listen_for_signals(self) -> int:
        def terminate(*_: object) -> None:
            self._terminated_at = self._terminated_at or time.monotonic()

        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGTERM, terminate)
        signal.signal(signal.SIGINT, terminate)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        return reader

    def _read_order(self) -> bool:
        try:
            text = self._settings.order_file.read_bytes()
        except OSError:
            return False
        if text == self._order_text or not text:
            return False
        self._order_text = text
        try:
            order = Order.from_json(text.decode())
        except ValueError as error:
            say(f"ignoring an order: {error}")
            return False
        if order.job_uid != self._settings.job_uid or order.sequence <= (self._order.sequence if self._order else 0):
            return False
        self._order = order
        return True

    def _step(self) -> int | None:
        """Returns the agent's exit code when it is time to go."""
        if self._terminated_at is not None:
            self._save_and_leave(self._terminated_at)
        self._observe()
        order = self._order
        if order is not None and order.sequence > self._done_sequence and self._carry_out(order):
            self._done_sequence = order.sequence
            self._observe()
        self._publish()

        if self._attempt is not None and self._attempt.state not in (State.IDLE, State.BROKEN):
            return None
        if order is not None and order.action is Action.EXIT:
            say("the job has ended")
            return order.exit_code
        if self._announced_termination:
            if self._attempt is not None:
                # The operator must learn that the save has ended, or it would wait out the grace period.
                self._latest.wait_until_delivered(_LAST_REPORT_SECONDS)
            return EXIT_TERMINATED
        return None

    def _save_and_leave(self, terminated_at: float) -> None:
        if not self._announced_termination:
            self._announced_termination = True
            say("told to end, by a signal")
            if self._attempt is not None:
                self._attempt.request_save()
        if self._attempt is not None and time.monotonic() > terminated_at + self._settings.grace_seconds:
            self._attempt.end()

    def _carry_out(self, order: Order) -> bool:
        """False if the order has to wait."""
        current = self._attempt
        if current is not None and current.number < order.attempt and current.state is not State.IDLE:
            current.end()
            return False
        if self._setup is not None and order.action in (Action.INSTALL, Action.RUN):
            if self._setup.is_busy:
                return False
            if order.action is Action.INSTALL:
                self._setup.install(order.pins)
                return True
            self._setup = None
        if order.action is Action.PROBE:
            self._preflight.begin(order)
        elif order.action is Action.RUN:
            if order.attempt > self._newest_attempt and self._terminated_at is None:
                self._preflight.stop()
                if self._gpus:
                    self._gpus.begin_attempt()
                if current is not None:
                    current.discard()
                if self._uploading:
                    self._uploading.ensure()
                if self._peers:
                    self._peers.end(at_once=True)
                self._attempt = Attempt(order, self._settings, self._site)
                self._peers = PeerWatch(order.watch, self._settings.port)
        elif current is not None and current.number == order.attempt and current.state is not State.IDLE:
            if order.action is Action.SAVE:
                say("the operator asks to save and stop")
                current.request_save()
            elif order.action is Action.DUMP:
                current.dump_stacks()
            else:
                current.end()
        self._newest_attempt = max(self._newest_attempt, order.attempt)
        return True

    def _observe(self) -> None:
        if self._attempt is None:
            processes.reap()
        else:
            self._attempt.observe()
            if self._gpus and self._gpus.take_sign_of_work():
                self._attempt.note_work()
            if self._peers and self._attempt.state is State.IDLE:
                self._peers.end(at_once=False)
            if (
                self._gpus
                and self._attempt.outcome is Outcome.FAILED
                and self._looked_after_attempt < self._attempt.number
            ):
                self._looked_after_attempt = self._attempt.number
                self._gpus.look_again()
        self._preflight.observe()
        if self._setup is not None and self._setup.is_busy:
            self._setup.observe()
            if self._setup.state.pins is not None and self._settings.packages_dir.exists():
                self._warm_up()

    def _publish(self) -> None:
        is_looking = self._gpus is not None and self._gpus.is_looking
        report = Report(
            self._settings.pod_uid,
            sequence=self._done_sequence,
            terminating=self._announced_termination,
            warming=self._is_warming(),
            silent_peers=self._peers.silent() if self._peers else [],
            setup=self._setup.state if self._setup else None,
            probe=self._preflight.state,
            findings=self._gpus.findings() if self._gpus else [],
        )
        if self._attempt is not None and any(one.fault == Fault.BROKEN_GPU for one in report.findings):
            self._attempt.tell_of_broken_gpu()
        report = report if self._attempt is None else self._attempt.describe(report)
        if is_looking and report.state is State.IDLE:  # The operator names the cause once all pods are idle.
            report = dataclasses.replace(report, state=State.STOPPING)
        self._latest.publish(report)


def main() -> int:
    settings = Settings.from_environment()
    account.complete(settings.state_dir)
    return Supervisor(settings).run()
