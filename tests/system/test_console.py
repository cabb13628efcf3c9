import logging

import pytest

from drillyard.system.console import console_logging


@pytest.mark.parametrize(("level", "is_heard"), [(logging.NOTSET, True), (logging.WARNING, False)])
def test_a_program_with_its_own_logging_hears_progress_unless_it_set_our_level(caplog, level, is_heard):
    caplog.set_level(logging.WARNING)
    caplog.set_level(level, "drillyard")
    caplog.handler.setLevel(logging.NOTSET)
    with console_logging():
        logging.getLogger("drillyard.envs").info("Press Play")
    assert ("Press Play" in caplog.text) == is_heard
    assert logging.getLogger("drillyard").level == level
