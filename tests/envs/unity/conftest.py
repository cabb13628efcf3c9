from contextlib import ExitStack

import pytest

from tests.envs.unity.game import Game


@pytest.fixture
def dial():
    """Opens a Game's connection to a pool, and closes it after the test."""
    with ExitStack() as stack:

        def open_game(pool, port):
            game = Game(pool, port)
            stack.callback(lambda: game.channel.close())
            return game

        yield open_game


@pytest.fixture
def editor(start_pool, dial, free_port):
    """Starts a pool that waits for the Editor, and gives the Game that plays it, not yet connected."""
    return lambda **flags: dial(start_pool(editor_port=free_port, **flags), free_port)
