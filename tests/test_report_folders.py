"""What a report does with the files that it finds in its folder."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from denscomp.analysis.reports.folder import MANIFEST
from denscomp.analysis.reports.page import Report
from denscomp.models.outputs import write_bytes

ALWAYS = {"report.html", "results.json", MANIFEST}


def report(folder, title, *images):
    made = Report(title, folder)
    for name in images:
        made.image(name, f"{title} {name}".encode(), "")
    return made


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_only_the_users_files_outlast_the_earlier_report(small, tmp_path):
    first = report(tmp_path, "first", "both.png", "stale.png", "retouched.png")
    first.attach("model.nc", small.save)
    first.write({})
    mine = {"retouched.png": b"mine", "figure9.png": b"mine", "posterior.nc": b"mine"}
    for name, content in mine.items():
        (tmp_path / name).write_bytes(content)
    report(tmp_path, "second", "both.png").write({})
    found = contents(tmp_path)
    assert found.keys() == ALWAYS | {"both.png", *mine}
    assert found.items() >= (mine | {"both.png": b"second both.png"}).items()


def test_a_users_file_in_the_way_is_kept_under_another_name(tmp_path, caplog):
    for number in (1, 2):
        (tmp_path / "results.json").write_text(f"mine {number}")
        report(tmp_path, "title").write({})
        assert f"kept as results.json.{number}.bak" in caplog.text
    assert [path.read_text() for path in sorted(tmp_path.glob("*.bak"))] == ["mine 1", "mine 2"]


def test_the_model_under_study_stays_until_another_is(small, tmp_path):
    first = report(tmp_path, "reproduce")
    first.attach("model.nc", small.save)
    first.write({})
    for model, stays in ((small, True), (replace(small, B=-small.B), False)):
        later = report(tmp_path, "pitch")
        later.about(model)
        later.write({})
        assert (tmp_path / "model.nc").exists() == stays


def test_a_report_with_no_manifest_is_known_by_its_page(tmp_path):
    first = report(tmp_path, "first", "stale.png")
    for name in ("stale.pdf", "model_1_rain.nc", "model.nc", "holiday.png", "holiday.pdf"):
        (tmp_path / name).write_text(name)
    first.write({"ensembles": {"rain": {"file": "model_1_rain.nc"}}})
    (tmp_path / MANIFEST).unlink()
    report(tmp_path, "second").write({})
    assert contents(tmp_path).keys() == ALWAYS | {"model.nc", "holiday.png", "holiday.pdf"}


def test_a_manifest_reaches_no_file_outside_its_folder(tmp_path):
    report(tmp_path, "outer", "figure.png").write({})
    (inner := tmp_path / "inner").mkdir()
    (inner / MANIFEST).write_text((tmp_path / MANIFEST).read_text().replace('"fig', '"../fig'))
    report(inner, "inner").write({})
    assert (tmp_path / "figure.png").exists()


def test_a_full_disk_leaves_the_earlier_report_whole(tmp_path):
    report(tmp_path, "first", "a.png", "b.png").write({})
    earlier, second = contents(tmp_path), report(tmp_path, "second", "a.png")

    def no_room(path):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)

    second.attach("small.nc", lambda path: write_bytes(path, b"fits"))
    second.attach("large.nc", no_room)
    with pytest.raises(OSError, match="No space") as failure:
        second.write({})
    assert failure.value.filename == str(tmp_path / "large.nc")
    assert contents(tmp_path) == earlier


@pytest.mark.parametrize("failing", range(9))
def test_no_move_shows_two_runs_and_a_failed_one_is_undone(tmp_path, monkeypatch, failing):
    report(tmp_path, "first", "a.png", "b.png").write({"run": "first"})
    earlier, move, moves = contents(tmp_path), Path.replace, []

    def watched(source, target):
        if tmp_path in (source.parent, target.parent):
            shown = [path.read_text() for path in tmp_path.glob("[!.]*")]
            assert any(all(run in text for text in shown) for run in ("first", "second"))
            moves.append(source)
            if len(moves) == failing + 1:
                raise PermissionError(errno.EACCES, "open in another program")
        return move(source, target)

    monkeypatch.setattr(Path, "replace", watched)
    with pytest.raises(PermissionError):
        report(tmp_path, "second", "a.png").write({"run": "second"})
    assert contents(tmp_path) == earlier


def test_reports_written_at_once_leave_one_whole(tmp_path):
    reports = [report(tmp_path, f"run-{n}", "shared.png", f"own-{n}.png") for n in range(6)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda made: made.write({"run": made.title}), reports))
    found = contents(tmp_path)
    run = found["shared.png"].split()[0]
    assert found.keys() == ALWAYS | {"shared.png", f"own-{run[-1:].decode()}.png"}
    assert all(run in content for name, content in found.items() if name != MANIFEST)


def test_a_reports_path_shows_its_findings_in_jupyter_as_text(tmp_path):
    report = Report("A <title>", tmp_path)
    report.summary(["a < b"], "Look.")
    page = report.write({})
    assert page == tmp_path / "report.html"
    assert "a &lt; b" in page._repr_html_()
    assert page.parent._repr_html_() is None
