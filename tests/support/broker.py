"""Runs Apache Kafka from its Maven artifacts, on loopback ports.

`python -m tests.support.broker COMMAND...` runs a command with one broker at TEST_KAFKA_ADDRESS, so that
pytest's workers share it. Without that variable, each worker starts its own.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from tests.support.programs import CACHE, installing, jars, program
from tests.support.waiting import free_port, listening, wait_until

VERSION = os.environ.get("TEST_KAFKA_VERSION", "4.4.0")
BEFORE_4 = VERSION.startswith("3.")
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx768m"]
# The archive of classes and the formatted storage, which make a broker's start cheap.
_PREPARED = CACHE / "broker" / VERSION


def java(main, *arguments, options=QUICK_START, plugins=()):
    """Returns the command line that runs one of Kafka's own Java programs."""
    classpath = os.pathsep.join([_kafka_jars(), *map(str, plugins)])
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    return [program("java"), *options, quiet, "-cp", classpath, main, *map(str, arguments)]


def compile_plugin(source, directory):
    """Compiles a Java class against Kafka into `directory`, for a broker's `plugins`."""
    compiler = [program("java"), "-m", "jdk.compiler/com.sun.tools.javac.Main", "-proc:none"]
    # Only the launcher expands a class path that ends in a star, so the compiler gets each jar by name.
    classpath = os.pathsep.join(map(str, Path(_kafka_jars()).parent.glob("*.jar")))
    done = subprocess.run(
        [*compiler, "-cp", classpath, "-d", directory, source], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return directory


def _kafka_jars():
    return jars(
        f"kafka-{VERSION}",
        f"org.apache.kafka:kafka_2.13:{VERSION}",
        f"org.apache.kafka:kafka-tools:{VERSION}",
        "org.slf4j:slf4j-simple:1.7.36",
    )


def kafka_tool(name, *arguments, stdin=""):
    package = "kafka.tools" if BEFORE_4 and name == "ConsoleProducer" else "org.apache.kafka.tools"
    command = java(f"{package}.{name}", *arguments)
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Broker:
    """One KRaft node. With the default settings it is a complete cluster."""

    def __init__(self, directory, settings=None, java_options=QUICK_START, plugins=()):
        self.port, controller = free_port(), free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.directory = directory
        self.java_options = java_options
        self.plugins = plugins
        self.process = None
        self.settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://127.0.0.1:{controller}",
            "log.dirs": directory / "data",
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 2,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "group.consumer.heartbeat.interval.ms": 500,
            "group.consumer.min.heartbeat.interval.ms": 500,
            "log.cleaner.backoff.ms": 500,
            "log.cleaner.dedupe.buffer.size": 8 << 20,
            "log.index.size.max.bytes": 1 << 20,
            **(settings or {}),
        }

    def launch(self, archive_option=None):
        properties = self.directory / "server.properties"
        if not properties.exists():
            self.directory.mkdir(parents=True, exist_ok=True)
            properties.write_text("".join(f"{key}={value}\n" for key, value in self.settings.items()))
            self._format(properties)
        options = [*self.java_options, archive_option or f"-XX:SharedArchiveFile={_class_archive()}"]
        with (self.directory / "log").open("a") as log:
            command = java("kafka.Kafka", properties, options=options, plugins=self.plugins)
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

    def wait(self):
        wait_until(self._serving, 120, lambda: (self.directory / "log").read_text()[-3000:])

    def start(self):
        self.launch()
        self.wait()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def _format(self, properties):
        """Creates the empty storage. It depends only on the node's id, so later brokers get a copy."""
        data, saved = self.settings["log.dirs"], _PREPARED / f"node-{self.settings['node.id']}"
        with installing("broker-storage"):
            if saved.exists():
                shutil.copytree(saved, data)
                return
            arguments = "format", "-t", "cmVkcml2ZS10ZXN0cy0wMQ", "-c", properties
            command = java("kafka.tools.StorageTool", *arguments, plugins=self.plugins)
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            shutil.copytree(data, saved)

    def _serving(self):
        assert self.process.poll() is None, (self.directory / "log").read_text()[-3000:]
        if not listening(self.port):
            return False
        try:
            return (
                AdminClient({"bootstrap.servers": self.address, "log_level": 0})
                .list_topics(timeout=2)
                .brokers
            )
        except KafkaException:
            return False

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()


@cache
def _class_archive():
    """Returns the path of an archive of the broker's classes, which halves the CPU time of a start.

    The JVM writes it when it exits, and ignores one that another version of Java wrote.
    """
    archive = _PREPARED / "classes.jsa"
    with installing("broker-classes"), tempfile.TemporaryDirectory() as directory:
        if not archive.exists():
            broker, written = Broker(Path(directory)), Path(directory) / archive.name
            try:
                broker.launch(f"-XX:ArchiveClassesAtExit={written}")
                broker.wait()
                broker.process.terminate()
                broker.process.wait(120)
            finally:
                broker.kill()
            shutil.move(written, archive)
    return archive


def _run_with_a_broker(command):
    if os.environ.get("TEST_KAFKA_ADDRESS"):
        return subprocess.call(command)
    with tempfile.TemporaryDirectory(prefix="redrive-kafka-") as directory, Broker(Path(directory)) as broker:
        return subprocess.call(command, env=os.environ | {"TEST_KAFKA_ADDRESS": broker.address})


if __name__ == "__main__":
    sys.exit(_run_with_a_broker(sys.argv[1:]))
