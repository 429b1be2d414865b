"""Other harnesses' logs, through the `report` command."""

import json

import pytest

from tests.harness import CAPTURES, REFERENCE
from tests.synthetic import write_log


def report(bench, *arguments):
    return json.loads(bench.call("report", *arguments, "--format", "json").stdout)


def ids(found):
    return [trial["id"] for trial in found["trials"]]


@pytest.mark.parametrize(
    ("pattern", "layout"),
    [
        ("{task}/{arm}-r{rep}.jsonl", None),
        ("{task}/run{rep}/run-headless-{arm}.jsonl", None),
        ("results/today/{task}/{arm}/run_{rep}/claude.json", None),
        ("{arm}/{task}/run{rep}/out.txt", "{arm}/{task}/run{rep}/out.txt"),
    ],
)
def test_layouts_name_the_trials_and_nothing_is_written(bench, pattern, layout):
    logs = bench.folder / "my logs"
    trials = [(task, arm, rep) for task in ("gin", "ok-http") for arm in ("without", "with") for rep in (1, 2)]
    for task, arm, rep in trials:
        write_log(logs / pattern.format(task=task, arm=arm, rep=rep), saving=0.8 * (arm == "with"))
    before = sorted(logs.rglob("*"))
    found = report(bench, logs, *["--layout", layout] * bool(layout))
    assert ids(found) == ["/".join(map(str, trial)) for trial in trials]
    assert (found["baseline"], found["comparisons"][0]["verdict"]) == ("without", "lower")
    assert sorted(logs.rglob("*")) == before


def test_follow_up_files_add_to_their_trial(bench):
    files = [write_log(bench.folder / f"gin/run-headless-with{part}.jsonl", calls=2) for part in ("", ".t2", ".t3")]
    (trial,) = report(bench, "gin")["trials"]
    results = [json.loads(file.read_text().splitlines()[-1]) for file in files]
    assert (trial["id"], trial["turns"], trial["tool_calls"]) == ("gin/with/1", 9, 6)
    assert trial["cost_usd"] == pytest.approx(sum(result["total_cost_usd"] for result in results))


def test_an_array_a_lone_result_and_lines_as_windows_saves_them(bench):
    lines = (CAPTURES / "01_plain.jsonl").read_text().splitlines()
    events = [json.loads(line) for line in lines]
    forms = [
        "\n".join(lines),
        "\ufeff" + "\r\n\r\n".join(lines) + "\r\n",
        json.dumps(events),
        json.dumps([json.loads(line, parse_int=float) for line in lines]),
        json.dumps(events, indent=2),
        json.dumps(events[-1], indent=2),
    ]
    bench.write(bench.folder, {f"gin/with/run_{rep}/claude.json": form for rep, form in enumerate(forms, 1)})
    *whole, lone = report(bench, ".")["trials"]
    assert all(trial | {"id": "", "rep": 0} == whole[0] | {"id": "", "rep": 0} for trial in whole)
    assert (whole[0]["tool_calls"], whole[0]["problems"]) == (4, [])
    assert (lone["cost_usd"], lone["tokens"], lone["tool_calls"]) == (0.022074, whole[0]["tokens"], None)


def test_broken_lines_are_counted_and_other_files_are_named(bench):
    log = write_log(bench.folder / "logs/one.jsonl")
    log.write_bytes(b"A banner\n" + log.read_bytes() + b'{"type": "assis')
    bench.write(bench.folder, {"logs/package.json": '{"name": "x"}', "logs/notes.txt": "hello"})
    found = report(bench, "logs")
    assert (ids(found), found["trials"][0]["counted"]) == (["one/log/1"], True)
    notes = " ".join(found["notes"])
    assert "logs/package.json" in notes and "logs/notes.txt" in notes and "2 lines of the logs" in notes
    assert "found no Claude Code log" in bench.call("report", "logs/notes.txt", status=2).stderr
    assert "but not {repo}" in bench.call("report", "logs", "--layout", "{repo}/x", status=2).stderr
    assert "part of the recording" in bench.call("report", "logs", "-o", log, status=2).stderr


def test_two_campaigns_are_never_pooled(bench):
    for campaign in ("monday", "friday"):
        write_log(bench.folder / campaign / "gin/with-r1.jsonl")
    assert ids(report(bench, ".")) == ["friday.gin/with/1", "monday.gin/with/1"]


@pytest.mark.parametrize(("arms", "baseline"), [(("b", "a"), "a"), (("a", "control"), "control")])
def test_the_baseline_is_found_by_name(bench, arms, baseline):
    for arm in arms:
        write_log(bench.folder / f"gin/{arm}-r1.jsonl")
    assert report(bench, ".")["baseline"] == baseline
    assert report(bench, ".", "--baseline", arms[0])["baseline"] == arms[0]
    assert "there is no arm 'c'" in bench.call("report", ".", "--baseline", "c", status=2).stderr


def test_logs_are_audited(bench):
    control = (CAPTURES / "10_codegraph_cli_in_control_arm.jsonl").read_text()
    failed = (CAPTURES / "03_failed.jsonl").read_text()
    bench.write(bench.folder, {"gin/without-r1.jsonl": control, "gin/with-r2.jsonl": failed})
    write_log(bench.folder / "gin/with-r1.jsonl", servers=["codegraph"])
    write_log(bench.folder / "gin/without-r2.jsonl", text="codegraph query add", calls=30)
    denied, reached, _, broken = report(bench, ".")["trials"]
    assert (denied["problems"], denied["counted"]) == (["contamination_attempt"], True)
    assert (reached["problems"], reached["counted"]) == (["contaminated"], False)
    assert "mcp_not_connected" in broken["problems"] and not broken["counted"]


def test_summary_rows_keep_unknowns_and_name_repeats(bench):
    row = {"repo": "gin", "arm": "with", "run_idx": 1, "total_cost_usd": 0.3, "duration_s": 10, "tool_calls": 7}
    rows = [row, row | {"run_idx": 2}, row | {"run_idx": 2, "total_cost_usd": 9}]
    bench.write(bench.folder, {"day/gin/with/runs.jsonl": "".join(json.dumps(each) + "\n" for each in rows)})
    found = report(bench, ".")
    one, repeated = found["trials"]
    assert (one["cost_usd"], one["tool_calls"], one["reads"], one["tokens"]["total"]) == (0.3, 7, None, None)
    assert (repeated["problems"], repeated["counted"]) == (["duplicate"], False)
    assert "runs.jsonl:2, day/gin/with/runs.jsonl:3" in found["notes"][0]


def test_many_logs_are_read_in_parallel_with_the_same_result(bench):
    for number in range(330):
        write_log(bench.folder / f"task{number // 10}/a-r{number % 10 + 1}.jsonl", calls=1, chars=10)
    assert report(bench, ".")["trials"][:10] == report(bench, "task0")["trials"]


@pytest.mark.skipif(not (REFERENCE / "public/leankg").exists(), reason="needs LeanKG's published results")
def test_leankgs_published_result_was_noise(bench):
    found = report(bench, REFERENCE / "public/leankg/results")
    compared = {each["metric"]: each for each in found["comparisons"]}
    published = {"cost_usd": -0.31, "duration_s": -0.44, "tool_calls": -0.22}
    assert {metric: round(compared[metric]["median_change"], 2) for metric in published} == published
    assert [round(cell["cost_usd"]["median"], 2) for cell in found["cells"]] == [0.53, 0.37]
    assert compared["cost_usd"]["verdict"] == compared["duration_s"]["verdict"] == "inconclusive"
    assert "more repetitions" in found["headline"][0]
