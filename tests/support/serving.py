"""A user's `fallow serve`, on a port that the system chose."""

import json

import httpx


class Server:
    def __init__(self, user, *arguments):
        self.user = user
        self.process = user.start("serve", "--json", *(arguments or ("--port", 0)))
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read().decode()
        where = json.loads(line)
        self.url, self._socket = where.get("url", "http://localhost"), where.get("socket")
        self.token, self.read_only_token = ((user.home / it).read_text().strip() for it in ("token", "token.read-only"))
        self._clients = []
        self.owner, self.watcher, self.stranger = map(self.client, (self.token, self.read_only_token, None))

    def client(self, token):
        client = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            transport=httpx.HTTPTransport(uds=self._socket, verify=False),
            timeout=60,
            trust_env=False,
        )
        self._clients.append(client)
        return client

    def get(self, path, **query):
        reply = self.owner.get(path, params=query or None)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def stop(self):
        """Returns all that it has printed."""
        for client in self._clients:
            client.close()
        self.process.terminate()
        said = b"".join(self.process.communicate(timeout=60)).decode()
        assert "Traceback" not in said, said
        return said
