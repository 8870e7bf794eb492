"""The Python peers. Most do their work once for each line of input, and print its seconds."""
import os
import subprocess
import sys
import time

KEY = os.path.expanduser("~/.ssh/id_ed25519")


def serve(work):
    for _ in sys.stdin:
        start = time.perf_counter()
        tidy = work()
        took = time.perf_counter() - start
        if tidy:
            tidy()
        print(took, flush=True)


def mitogen_context(port, identity):
    import mitogen.master

    router = mitogen.master.Router()
    python = "/usr/bin/python3"
    context = router.ssh(hostname="127.0.0.1", port=int(port), python_path=python, compression=False)
    if identity == "sudo":
        context = router.sudo(via=context, python_path=python)

    def close():
        router.broker.shutdown()
        router.broker.join()

    return context, close


def mitogen_true(context):
    assert context.call(subprocess.call, ["/bin/true"]) == 0


def mitogen_warm(port, identity):
    context, close = mitogen_context(port, identity)
    serve(lambda: mitogen_true(context))
    close()


def mitogen_cold(port):
    import mitogen.master  # Loading the library is not timed.

    def work():
        context, close = mitogen_context(port, "sudo")
        mitogen_true(context)
        return close

    serve(work)


def asyncssh_warm(port):
    import asyncio
    import asyncssh

    async def connect():
        return await asyncssh.connect("127.0.0.1", int(port), client_keys=[KEY])

    async def work():
        await connection.run("/bin/true", check=True)

    loop = asyncio.new_event_loop()
    connection = loop.run_until_complete(connect())
    serve(lambda: loop.run_until_complete(work()))


def asyncssh_fleet(path):
    import asyncio
    import asyncssh

    async def one(host, slots, options):
        async with slots, asyncssh.connect(host, **options) as connection:
            print((await connection.run("echo reached", check=True)).stdout, end="")

    async def every():
        slots = asyncio.Semaphore(64)
        known = asyncssh.read_known_hosts(os.path.expanduser("~/.ssh/known_hosts"))
        options = dict(client_keys=asyncssh.load_keypairs([KEY]), known_hosts=known)
        await asyncio.gather(*(one(host, slots, options) for host in open(path).read().split()))

    asyncio.run(every())


def parallel_ssh_fleet(path):
    from pssh.clients import ParallelSSHClient

    client = ParallelSSHClient(open(path).read().split(), pkey=KEY, pool_size=64, allow_agent=False)
    outputs = client.run_command("echo reached")
    client.join(outputs)
    for output in outputs:
        print(*output.stdout)
        assert output.exit_code == 0


def versions():
    from importlib.metadata import version

    for name in "asyncssh", "mitogen", "parallel-ssh", "pyinfra":
        print(name, version(name))


globals()[sys.argv[1]](*sys.argv[2:])
