"""The simulated cluster, with agents that time their steps as the real ones do."""

from dataclasses import replace

from oarlock.decisions.reporting import goodput
from oarlock_agent.protocol import Outcome, WorkerFailure
from oarlock_agent.timing import StepClock
from tests.unit.simulation import World


class TimedWorld(World):
    """A step takes a second, and the job was created at `born`."""

    def __init__(self, job, **options):
        super().__init__(job, **options)
        self.born, self.operator_runs, self._clocks = self.now, True, {}
        self.job.metadata.creation_timestamp = self.born

    def train(self):
        done = len(self.trained)
        super().train()
        for one in self.machines.values():
            if one.report.progress and one.alive_at == self.now and len(self.trained) > done:
                fresh = StepClock(one.order.repeat_until_step)
                clock = self._clocks.setdefault((one.view.uid, one.report.attempt), fresh)
                clock.note(one.report.progress.step, self.now, 0)

    def poll(self, name):
        one = self.machines.get(name)
        if clock := one and self._clocks.get((one.view.uid, one.report.attempt)):
            one.report = replace(one.report, step_time=clock.read(self.now))
        super().poll(name)

    def operate(self, seen, calls=None):
        if self.operator_runs:
            super().operate(seen, calls)

    def crash(self, index=1):
        self.member(index).stop(Outcome.FAILED, WorkerFailure("WorkerCrashed", "a crash", exit_code=1))

    def finish(self):
        return self.run(lambda status: status.has_ended)

    @property
    def parts(self):
        return {part: seconds for part, seconds in goodput.seconds_by_part(self.status, self.now).items() if seconds}
