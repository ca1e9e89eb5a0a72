import shlex
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from helpers.projects import write
from helpers.receipts import H100, made, measured, save, suite_of
from kernelkiln.commands.report import model, summary, terminal
from kernelkiln.commands.report.plot import BOTTOM, TOP, plot
from kernelkiln.commands.report.trends import trends
from kernelkiln.core.errors import BadInput
from kernelkiln.guest.formats.receipt import Hashed, RemoteRun
from kernelkiln.guest.formats.results import SuiteResult
from kernelkiln.pipeline.repeating import RunOptions, command_to_repeat
from kernelkiln.pipeline.request import Request
from kernelkiln.results import receipt as receipts

HOSTILE = "<img src=x> [a](b) | **c** ```\n# d \x1b[2J [red]e"


def report_of(folder, *now, before=None, matrix="matrix.yaml"):
    return model.read([save(folder / "now", *now)], before and save(folder / "before", *before), Path(matrix))


def test_a_kept_gpu_pass_of_the_same_inputs_shows_beside_a_later_check(tmp_path):
    receipts.keep(tmp_path / "now", made("passed", 1, gpus=H100))
    receipts.keep(tmp_path / "now", made("failed", 0, gpus=H100, source=Hashed(sha256="older")))
    receipts.keep(tmp_path / "now", latest := made("checked", 2, command="check"))
    shown = [(run.receipt.verdict, run.ran_on) for run in report_of(tmp_path, latest).runs]
    assert shown == [("checked", "CPU, docker"), ("passed", "1 x H100, docker")]


def test_tests_vanish_when_dropped_and_not_when_their_suite_did_not_run(tmp_path):
    old = {
        "a": suite_of(dict.fromkeys("xyz", "passed")),
        "gpu": suite_of({"g": "passed"}),
        "b": suite_of({"b": "passed"}),
    }
    new = {"a": suite_of({"x": "failed", "y": "deselected"}), "gpu": SuiteResult(gpu=True)}
    report = report_of(tmp_path, made("checked", suites=new), before=[made("passed", suites=old)])
    assert {each.reason: each.tests for each in report.vanished} == {
        "no longer collected": ["z"],
        "now deselected": ["y"],
        "the target no longer has this suite": ["b"],
    }


@pytest.mark.parametrize(
    ("failed", "arguments", "expected"),
    [
        ([], ["-x"], "kiln build t --runtime docker"),
        (["t.py::a[1 2]"], ["t.py", "-x"], "kiln test t --runtime docker -- 't.py::a[1 2]' -x"),
        (["t.py::a[\x1b]"], [], "kiln test t --runtime docker -- $'t.py::a[\\x1b]'"),
        ([f"t.py::{name}" for name in "abcdef"], ["t.py"], "kiln test t --runtime docker -- t.py"),
        (["t.py::a"], ["--" + "x" * 300], "kiln test t --runtime docker -- t.py::a --" + "x" * 300),
    ],
    ids=["the build", "one test", "a control character", "many tests", "a long argument"],
)
def test_the_report_and_the_failed_run_give_the_same_command(tmp_path, monkeypatch, failed, arguments, expected):
    monkeypatch.chdir(write(tmp_path, {"t.py": ""}))
    suites = {"s": suite_of(dict.fromkeys(failed, "failed"))} if failed else {}
    receipt = made("failed", suites=suites, pytest_args=arguments)
    options = RunOptions.of_request(Path("matrix.yaml"), Request("test", "docker", tuple(arguments)))
    (problem,) = report_of(tmp_path, receipt).problems
    assert problem.command == command_to_repeat(options, receipt) == expected
    if len(failed) == 1:
        assert problem.tests == [(failed[0], "", expected)]


@pytest.mark.parametrize(
    ("receipt", "expected"),
    [
        (made("incomplete"), "kiln test t --runtime docker"),
        (made("error", pytest_args=["\ud800"]), "kiln test t --runtime docker -- $'?'"),
        (made("failed", runtime="apptainer", remote=RemoteRun("slurm://a", "big")), "kiln test t --on big"),
    ],
)
def test_a_run_whose_build_did_not_fail_is_repeated_whole(tmp_path, receipt, expected):
    assert [problem.command for problem in report_of(tmp_path, receipt).problems] == [expected]


def test_without_the_checkout_each_failure_has_a_command_that_a_shell_reads_back(tmp_path):
    tests = {"t.py::test_a[1-bf16]": "failed", "t.py::C::test_b[$(x); y]": "failed", "t.py::test_c": "passed"}
    (problem,) = report_of(tmp_path, made("failed", suites={"s": suite_of(tests)}), matrix="my dir/m.yaml").problems
    start = ["kiln", "test", "t", "-f", "my dir/m.yaml", "--runtime", "docker"]
    assert shlex.split(problem.command) == start
    expected = [[*start, "--", "-k", word] for word in ("test_a[1-bf16]", "test_b")]
    assert [shlex.split(command) for _, _, command in problem.tests] == expected


def test_names_and_output_stay_text_in_markdown_and_on_a_terminal(tmp_path, capsys):
    tests = suite_of({f"a{HOSTILE}": "failed", f"b{HOSTILE}": "skipped"}, {f"{c}{HOSTILE}": HOSTILE for c in "ab"})
    save(tmp_path, made("failed", target=HOSTILE, reason=HOSTILE, suites={"s": tests, HOSTILE: tests}))
    (tmp_path / "0/suite-s.log").write_text(f"LOG {HOSTILE}")
    report = model.read([tmp_path], None, Path("matrix.yaml"))
    html = MarkdownIt("commonmark").enable("table").render(summary.render(report))
    assert "LOG &lt;img src=x&gt; [a](b) | **c**" in html
    assert not [tag for tag in ("<img", "<a ", "<strong", "<h1") if tag in html]
    assert html.partition("</table>")[0].count("<td>") == 5
    terminal.show(report)
    shown = capsys.readouterr().out
    assert "[red]e" in shown and "\x1b" not in shown


def test_an_empty_folder_is_bad_input(tmp_path):
    with pytest.raises(BadInput, match="kiln check"):
        model.read([tmp_path], None, Path("matrix.yaml"))


@pytest.mark.parametrize(
    ("better", "values", "marked"),
    [
        ("lower", [10, 10.4, 5, 10.2, 12], [4]),
        ("higher", [10, 12, 9, 10.2], [2]),
        ("lower", [0, 0, 0], []),
        ("lower", [3], []),
    ],
)
def test_a_regression_is_worse_than_the_commits_before_it_by_more_than_the_tolerance(better, values, marked):
    (trend,) = trends([measured(number, value, better=better) for number, value in enumerate(values)][::-1])
    assert [number for number, point in enumerate(trend.series["ours"]) if point.regressed] == marked
    assert len(trend.regressions) == (len(values) - 1 in marked)
    assert all(TOP < y < BOTTOM for _, y, _ in plot(trend).series["ours"])


def test_runs_of_one_commit_are_one_point_and_other_gpus_another_plot():
    again = [measured(1, value, minute=minute) for minute, value in enumerate([1, 2, 9])]
    slower, faster = trends([*again, measured(2, 50, gpus=[{"name": "A100"}])])
    assert [[point.value for point in trend.series["ours"]] for trend in (slower, faster)] == [[50], [2]]
