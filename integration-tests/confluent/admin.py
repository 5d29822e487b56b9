"""admin.py BROKERS scram USER PASSWORD, or admin.py BROKERS allow USER:OPERATION:KIND:PATTERN:NAME..."""

import sys

from confluent_kafka import admin

brokers, command, *arguments = sys.argv[1:]
client = admin.AdminClient({"bootstrap.servers": brokers})
if command == "scram":
    user, password = arguments
    for mechanism in [admin.ScramMechanism.SCRAM_SHA_256, admin.ScramMechanism.SCRAM_SHA_512]:
        credential = admin.ScramCredentialInfo(mechanism, 4096)
        change = admin.UserScramCredentialUpsertion(user, credential, password.encode())
        client.alter_user_scram_credentials([change])[user].result()
else:
    bindings = [
        admin.AclBinding(kind, name, pattern, f"User:{user}", "*", operation, "ALLOW")
        for user, operation, kind, pattern, name in (argument.split(":") for argument in arguments)
    ]
    for future in client.create_acls(bindings).values():
        future.result()
