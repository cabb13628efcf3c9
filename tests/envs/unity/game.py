"""A Unity player that the test moves call by call, over a real connection."""

from contextlib import suppress

import grpc

from tests.envs.driving import PATIENCE_SECONDS, next_report, patiently
from tests.envs.unity.wire import KEY, UnityMessage, brain, record, step_message


class Game:
    def __init__(self, pool, port):
        self.pool, self._port, self._announced = pool, port, set()
        self.open_connection()

    def open_connection(self):
        """One of its own, as another process has. gRPC would share one among the channels of this process."""
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self.channel = grpc.insecure_channel(f"localhost:{self._port}", options)
        self._exchange = self.channel.unary_unary(
            "/communicator_objects.UnityToExternalProto/Exchange", None, UnityMessage.FromString
        )

    def call(self, message):
        self._call = self._exchange.future(message if isinstance(message, bytes) else message.SerializeToString())

    def reply(self):
        return self._call.result(PATIENCE_SECONDS)

    def orders(self):
        return self.reply().unity_input.rl_input

    def exchange(self, message):
        """For the calls that the pool answers by itself."""
        self.call(message)
        for _ in patiently():
            assert self.pool.receive() is None
            with suppress(grpc.FutureTimeoutError):
                return self._call.result(0.1)
        raise AssertionError

    def greet(self, protocol="1.5.0", package="4.0.0"):
        hello = {"rl_initialization_output": {"communication_version": protocol, "package_version": package}}
        return self.exchange(UnityMessage(header={"status": 200}, unity_output=hello))

    def connect(self, **versions):
        self._announced = set()
        self.greeting = self.greet(**versions).unity_input.rl_initialization_input
        self.first_orders = self.exchange(UnityMessage(header={"status": 200})).unity_input.rl_input
        return self

    def step(self, records=None, side_channel=b"", **actions):
        """Sends records, announcing each behavior with its first, and returns the pool's report of them."""
        records = {KEY: [record()]} if records is None else records
        new = [key for key, rows in records.items() if rows and key not in self._announced]
        self._announced.update(new)
        self.call(step_message(records, [brain(key, **actions) for key in new], side_channel))
        return next_report(self.pool)

    def stop(self):
        return self.exchange(UnityMessage(header={"status": 400}))
