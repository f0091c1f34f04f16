"""Where each program comes from: PATH if a fitting version is there, else the cache."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pool_stream.demo.servers.cache import Fetch, Progress, cached
from pool_stream.demo.servers.conda import conda_prefix
from pool_stream.domain.errors import UsageError

Flavor = Literal["redis-7", "redis", "valkey"]

KAFKA_VERSION = "4.3.2"
VERSION_TIMEOUT_S = 30
JAVA_AND_MAVEN = ("openjdk=21", "maven=3")
SYSTEM_TRUST_STORES = (Path("/etc/ssl/certs/java/cacerts"), Path("/etc/pki/java/cacerts"))

POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>local</groupId><artifactId>broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
  </dependencies>
</project>
"""


@dataclass(frozen=True)
class Program:
    title: str
    executable: str
    version_flag: str
    fitting_version: str
    conda_specs: tuple[str, ...]

    def on_path(self) -> Path | None:
        found = shutil.which(self.executable)
        if not found:
            return None
        try:
            answer = subprocess.run([found, self.version_flag], capture_output=True, timeout=VERSION_TIMEOUT_S)
        except (OSError, subprocess.TimeoutExpired):
            return None
        fits = re.search(self.fitting_version.encode(), answer.stdout + answer.stderr)
        return Path(found).absolute() if fits else None

    def find(self, progress: Progress) -> Path:
        return self.on_path() or self._fetch(progress)

    def _fetch(self, progress: Progress) -> Path:
        prefix = conda_prefix(
            re.sub(r"[^\w.]+", "-", "-".join(self.conda_specs)),
            list(self.conda_specs),
            what=self.title,
            mend=f"install {self.title}, so that `{self.executable}` is on PATH",
            progress=progress,
        )
        return prefix / "bin" / self.executable


JAVA = Program("Java 17 or later", "java", "-version", r'version "(1[7-9]|[2-9]\d)', JAVA_AND_MAVEN)
MAVEN = Program("Maven", "mvn", "--version", r"Apache Maven", JAVA_AND_MAVEN)
ANY_REDIS = Program("Redis 7 or later", "redis-server", "--version", r" v=([7-9]|\d\d)\.", ("redis-server>=8",))
FLAVORS = {
    "redis-7": Program("Redis 7.0", "redis-server", "--version", r"Redis server v=7\.0\.", ("redis-server=7.0",)),
    "redis": Program(
        "Redis 8 or later", "redis-server", "--version", r"Redis server v=([89]|\d\d)\.", ("redis-server>=8",)
    ),
    "valkey": Program("Valkey 8 or later", "valkey-server", "--version", r" v=([89]|\d\d)\.", ("valkey-server>=8",)),
}


def redis_server(flavor: Flavor | None, progress: Progress) -> Path:
    if flavor is None:
        return ANY_REDIS.on_path() or FLAVORS["valkey"].on_path() or ANY_REDIS.find(progress)
    if flavor not in FLAVORS:
        raise UsageError(f"unknown Redis flavor {flavor!r}: use one of {', '.join(FLAVORS)}")
    return FLAVORS[flavor].find(progress)


def _maven(progress: Progress) -> tuple[Path, dict[str, str]]:
    if maven := MAVEN.on_path():
        return maven, {}
    maven = MAVEN.find(progress)
    # A fetched Java brings its own list of authorities, which lacks those of a company's proxy or mirror.
    trust = [f"-Djavax.net.ssl.trustStore={store}" for store in SYSTEM_TRUST_STORES if store.exists()]
    options = " ".join([*trust, os.environ.get("MAVEN_OPTS", "")])
    return maven, {"JAVA_HOME": str(maven.parent.parent / "lib" / "jvm"), "MAVEN_OPTS": options}


def kafka_jars(progress: Progress) -> Path:
    """The `libs` folder of a Kafka 4 whose scripts are on PATH, else the jars that Apache publishes for Maven."""
    if script := shutil.which("kafka-server-start.sh"):
        libs = Path(script).resolve().parent.parent / "libs"
        if any(libs.glob("kafka_2.13-4.*.jar")):
            return libs

    def fill(fetch: Fetch) -> None:
        maven, env = _maven(progress)
        fetch.folder.mkdir()
        pom = fetch.folder / "pom.xml"
        pom.write_text(POM)
        fetch.run(maven, "-B", "-U", "-f", pom, "dependency:copy-dependencies", "-DoutputDirectory=libs", env=env)

    mend = "let Maven reach its repository, or unpack Apache Kafka 4 and put its bin folder on PATH"
    entry = cached(f"kafka-{KAFKA_VERSION}", fill, what=f"Apache Kafka {KAFKA_VERSION}", mend=mend, progress=progress)
    return entry / "libs"
