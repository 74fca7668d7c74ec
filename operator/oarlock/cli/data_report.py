"""What `oarlock check --data` found, for people and for programs."""

from oarlock.api.base import Json
from oarlock.client.messages import printable
from oarlock.formats.tally import DataReport


def show(report: DataReport) -> None:
    tally = report.tally
    lines = [tally.size, *([f"columns used: {', '.join(tally.used_columns)}"] if tally.used_columns else [])]
    lines += [*report.remarks, *([] if tally.truncated_rows else [tally.cuts])]
    lines += [f"warning: {message}" for message in report.warnings]
    lines += ["the first samples, with what is learned in ⟦ ⟧:", *(f"  {text}" for text in tally.examples)]
    print(printable(f"  {report.field}: {report.source}"))
    for line in lines:
        print(printable(f"    {line}"))


def as_json(report: DataReport) -> Json:
    tally = report.tally
    return {
        "field": report.field,
        "source": report.source,
        "kinds": tally.kinds,
        "rows": tally.rows,
        "samples": tally.samples,
        "tokens": tally.tokens,
        "truncatedRows": tally.truncated_rows,
        "droppedRows": tally.dropped_rows + tally.unmarked_rows,
        "usedColumns": tally.used_columns,
        "unusedColumns": tally.unused_columns,
        "remarks": report.remarks,
        "warnings": report.warnings,
        "examples": tally.examples,
    }
