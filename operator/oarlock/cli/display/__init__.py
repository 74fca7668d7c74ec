"""Shows a job's status as it changes: a dashboard on a terminal, plain lines in a pipe, or JSON."""

import sys

from oarlock.cli.display.lines import Display, JsonLines


def display_for(name: str, as_json: bool) -> Display:
    if as_json:
        return JsonLines()
    if not sys.stdout.isatty():
        return Display()
    from oarlock.cli.display.dashboard import Dashboard  # rich's live view is slow to import

    dashboard = Dashboard(name)
    return dashboard if dashboard.console.is_interactive else Display()
