from contextlib import closing

import pytest
import redis

from pool_stream.store.link import Link


@pytest.fixture
def link(redis_url):
    with closing(Link(redis_url)) as opened:
        yield opened


@pytest.fixture
def client(redis_url):
    with redis.Redis.from_url(redis_url) as opened:
        yield opened
