import logging

import pytest

from drillyard.cli import main
from drillyard.system.console import console_logging, printable


@pytest.mark.parametrize(("level", "is_heard"), [(logging.NOTSET, True), (logging.WARNING, False)])
def test_a_program_with_its_own_logging_hears_progress_unless_it_set_our_level(caplog, level, is_heard):
    caplog.set_level(logging.WARNING)
    caplog.set_level(level, "drillyard")
    caplog.handler.setLevel(logging.NOTSET)
    with console_logging():
        logging.getLogger("drillyard.envs").info("Press Play")
    assert ("Press Play" in caplog.text) == is_heard
    assert logging.getLogger("drillyard").level == level


def test_control_codes_are_spelled_out_and_other_text_is_kept():
    assert printable("A\x1b]0;B\x07\x9b\rC") == r"A\x1b]0;B\x07\x9b\x0dC"
    assert printable("Мяч\t1\r\n2\n") == "Мяч\t1\r\n2\n"


def test_no_result_message_or_traceback_holds_a_control_code(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(logging.getLogger("drillyard"), "hasHandlers", lambda: False)
    name = "A\x1b[2J"
    monkeypatch.setattr("drillyard.export.api.export_onnx", lambda **_: {name: name})
    main(["export", "a"])
    main(["eval", str(tmp_path / name), "--debug"])
    main(["check", "cartpole", "--set", f"behaviors.CartPole.network_settings.{name}=1"])
    out, err = capsys.readouterr()
    assert "\x1b" not in out + err
    assert (out.count(r"A\x1b[2J"), err.count(r"A\x1b[2J")) == (1, 3)
