"""A request through FastAPI's test client, which is starlette's on top of httpx."""

from fastapi import FastAPI
from fastapi.testclient import TestClient

api = FastAPI()
api.get("/ping")(lambda: "pong")
assert TestClient(api).get("/ping").json() == "pong"
