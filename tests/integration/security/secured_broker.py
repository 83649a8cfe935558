"""A broker with a listener for each login method, and with Kafka's standard authorizer."""

import base64
import json
import time

from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from tests.support.broker import Broker
from tests.support.kafka import Kafka
from tests.support.tls import certificate
from tests.support.waiting import free_port, wait_until

USER, PASSWORD = "orders", "correct-horse-battery"
# A client logs in again at 80% and 90% of a token's lifetime. Kafka refuses two logins within a second, so
# the lifetime must be over 10 seconds.
TOKEN_SECONDS = 12
_MODULES = "org.apache.kafka.common.security"


def token(_oauth_config, subject=USER):
    """Returns an unsecured JWT, which Kafka's default validator accepts, and its expiry."""
    now = time.time()
    parts = [{"alg": "none"}, {"sub": subject, "iat": now - 1, "exp": now + TOKEN_SECONDS}]
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts)
    return ".".join([*encoded, ""]), now + TOKEN_SECONDS


def token_without_subject(oauth_config):
    return token(oauth_config, subject="")


class SecuredBroker(Broker):
    """Adds SASL_SSL and SSL listeners. The plaintext listener remains, with administrator rights."""

    def __init__(self, directory):
        super().__init__(directory)
        self.own, self.client = certificate(directory), certificate(directory, USER)
        self.addresses = {name: f"127.0.0.1:{free_port()}" for name in ("SASL_SSL", "SSL")}
        keystore = directory / "keystore.pem"
        keystore.write_text(self.own.key.read_text() + self.own.cert.read_text())
        self.settings["listeners"] += "".join(f",{name}://{at}" for name, at in self.addresses.items())
        protocols = ",".join(f"{name}:{name}" for name in ("PLAINTEXT", *self.addresses))
        jaas = "listener.name.sasl_ssl.{}.sasl.jaas.config".format
        self.settings |= {
            "listener.security.protocol.map": f"CONTROLLER:PLAINTEXT,{protocols}",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.client.cert,
            "listener.name.ssl.ssl.client.auth": "required",
            "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/,DEFAULT",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,PLAIN,OAUTHBEARER",
            jaas("scram-sha-512"): f"{_MODULES}.scram.ScramLoginModule required;",
            jaas("plain"): f'{_MODULES}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";',
            jaas("oauthbearer"): f"{_MODULES}.oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker";',
            # This makes a session end when its token expires, so a client that does not refresh is
            # disconnected.
            "listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms": 3_600_000,
        }

    def start(self):
        super().start()
        self.admin = Kafka(self.address).admin
        scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        user = UserScramCredentialUpsertion(USER, scram, PASSWORD.encode())
        self.admin.alter_user_scram_credentials([user])[USER].result()

    def login(self, method):
        """Returns the client properties for a login method, which is a SASL mechanism or `SSL`."""
        protocol = "SSL" if method == "SSL" else "SASL_SSL"
        own = {
            "SSL": {
                "ssl.certificate.location": str(self.client.cert),
                "ssl.key.location": str(self.client.key),
            },
            "OAUTHBEARER": {
                "sasl.mechanism": method,
                "oauth_cb": f"{__name__}:token",
            },
        }.get(method, {"sasl.mechanism": method, "sasl.username": USER, "sasl.password": PASSWORD})
        trust = {"security.protocol": protocol, "ssl.ca.location": str(self.own.cert)}
        return {"bootstrap.servers": self.addresses[protocol], **trust, **own}

    def allow(self, grants):
        """Creates ACLs. Each grant is (resource type, name, operation), as `topics plan` prints them."""
        allow, literal = AclPermissionType.ALLOW, ResourcePatternType.LITERAL
        operations = {each.name.replace("_", ""): each for each in AclOperation}
        acls = [
            AclBinding(
                ResourceType[kind.upper()], name, literal, f"User:{USER}", "*", operations[op.upper()], allow
            )
            for kind, name, op in grants
        ]
        for future in self.admin.create_acls(acls).values():
            future.result()
        every = AclBindingFilter(ResourceType.ANY, None, literal, None, None, AclOperation.ANY, allow)
        wait_until(lambda: set(acls) <= set(self.admin.describe_acls(every).result()))
