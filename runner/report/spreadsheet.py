"""CSV, one row per trial. An empty field is unknown."""

import csv
import io

from msgspec.structs import asdict

from runner.report.rows import RunStatus
from runner.text import one_line


def _field(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    text = one_line(value, 30_000)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text  # or a spreadsheet would run it


def spreadsheet(status: RunStatus) -> str:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    for index, trial in enumerate(status.trials):
        row = asdict(trial)
        for key in ("findings", "grade_notes", "tokens"):
            del row[key]
        row |= {"problems": " ".join(trial.problems), "simulated": status.simulated}
        row |= {f"tokens_{kind}": count for kind, count in trial.tokens.items()}
        if index == 0:
            writer.writerow(row)
        writer.writerow(map(_field, row.values()))
    return output.getvalue()
