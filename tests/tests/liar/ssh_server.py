"""An SSH server that tells the lie named by its argument. It prints its port, and ends with its input."""
import asyncio
import sys
import warnings

warnings.simplefilter("ignore")
import asyncssh

UNASSIGNED_MESSAGE = 200
lie = sys.argv[1]


async def flood(connection, process=None):
    # Far more than the controller may hold, and no faster than it reads.
    for _ in range(10_000):
        if process and lie == "flood-among-data":
            process.stdout.write(" ")
        connection.send_packet(UNASSIGNED_MESSAGE, bytes(30_000))
        while connection._transport and connection._transport.get_write_buffer_size():
            await asyncio.sleep(0)
    connection.close()


class Server(asyncssh.SSHServer):
    def connection_made(self, connection):
        self.connection = connection

    def begin_auth(self, user):
        return lie == "empty-question"

    def kbdint_auth_supported(self):
        return True

    def get_kbdint_challenge(self, *_):
        return "", "", "", [("", False)]

    def connection_requested(self, *_):
        return lambda *_: flood(self.connection)


async def main():
    server = await asyncssh.listen(
        "127.0.0.1",
        0,
        server_factory=Server,
        server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
        process_factory=lambda process: flood(process.channel.get_connection(), process),
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


asyncio.run(main())
