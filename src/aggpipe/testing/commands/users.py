"""Users and log-ins. As on a server without access control, roles are recorded but not enforced."""

from __future__ import annotations

from typing import Final
from uuid import uuid4

from aggpipe.errors import BAD_VALUE, TYPE_MISMATCH, AggregationError
from aggpipe.store.errors import DuplicateKeyError
from aggpipe.store.searching import Search
from aggpipe.store.source import Stored
from aggpipe.store.writing import Delete, Insert, Modify, perform
from aggpipe.testing import scram
from aggpipe.testing.declare import Request, command
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value, brief, is_number, wrong_type

_ROLES: Final = ("read", "readWrite", "dbAdmin", "dbOwner", "userAdmin", "enableSharding")
_ADMIN_ROLES: Final = (
    *("root", "backup", "restore", "hostManager", "clusterAdmin", "clusterManager"),
    *("clusterMonitor", "readAnyDatabase", "readWriteAnyDatabase", "userAdminAnyDatabase"),
    *("dbAdminAnyDatabase", "directShardOperations", "__system"),
)
_OF_A_USER: Final = (
    "pwd",
    "customData",
    "mechanisms",
    "digestPassword",
    "authenticationRestrictions",
)


def _users(request: Request) -> Stored:
    return Stored(request.state.instance.database("admin"), "system.users")


def user_with_id(request: Request, identifier: Value) -> Document | None:
    """The user "database.name"."""
    return next(Search(_users(request), {"_id": {"$eq": identifier}}).find(), None)


def _identifier(request: Request) -> str:
    return f"{request.options['$db']}.{request.options.text(next(iter(request.options)))}"


def _existing(request: Request) -> Document:
    if (user := user_with_id(request, _identifier(request))) is None:
        raise AggregationError(11, f"User '{request.subject}@{request.options['$db']}' not found")
    return user


def _in_database(request: Request, given: Value, kind: str) -> Document:
    """A user or a role, which is named alone or with its database."""
    spec = {kind: given, "db": request.options["$db"]} if type(given) is str else given
    options = Options(spec, f"a {kind}", (kind, "db"))
    return {kind: options.text(kind), "db": options.text("db")}


def _roles(request: Request) -> list[Document]:
    roles = [_in_database(request, role, "role") for role in request.options.array("roles")]
    for name, database in map(dict.values, roles):
        if name not in _ROLES and (name not in _ADMIN_ROLES or database != "admin"):
            raise AggregationError(31, f"Could not find role: {name}@{database}")
    return roles


def _given_fields(request: Request) -> Document:
    options, fields = request.options, {}
    if "pwd" in options:
        mechanisms = options.array("mechanisms") or list(scram.MECHANISMS)
        is_digested = not options.flag("digestPassword", True)
        if any(name not in list(scram.MECHANISMS) for name in mechanisms):
            raise AggregationError(BAD_VALUE, f"Unknown auth mechanism in {brief(mechanisms)}")
        if is_digested and scram.SHA_256 in mechanisms:
            raise AggregationError(BAD_VALUE, "Use of SCRAM-SHA-256 requires undigested passwords")
        if type(password := options["pwd"]) is not str or not password:
            raise AggregationError(BAD_VALUE, "a password must be a string that is not empty")
        fields["credentials"] = {
            name: scram.credentials(name, request.subject, password, is_digested)
            for name in mechanisms
        }
    if "customData" in options:
        fields["customData"] = options.document("customData")
    return fields | ({"roles": _roles(request)} if "roles" in options else {})


def _update(request: Request, update: Document) -> Document:
    query = {"_id": _existing(request)["_id"]}
    perform(Modify(_users(request), query, update=update))
    return {}


@command("createUser", required=["roles"], optional=_OF_A_USER, writes=True)
def create_user(request: Request) -> Document:
    """Adds a user with a password."""
    identifier, name, database = _identifier(request), request.subject, request.options["$db"]
    if "pwd" not in request.options or not name:
        raise AggregationError(BAD_VALUE, "Must provide a name and a 'pwd' field for a user")
    user = {"_id": identifier, "userId": uuid4(), "user": name, "db": database}
    try:
        perform(Insert(_users(request), user | _given_fields(request)))
    except DuplicateKeyError:
        raise AggregationError(51003, f'User "{name}@{database}" already exists') from None
    return {}


@command("updateUser", optional=(*_OF_A_USER, "roles"), writes=True)
def update_user(request: Request) -> Document:
    """Replaces a user's password, roles or data."""
    _identifier(request)
    if not (fields := _given_fields(request)):
        raise AggregationError(BAD_VALUE, "Must specify at least one field to update in updateUser")
    return _update(request, {"$set": fields})


@command("grantRolesToUser", required=["roles"], writes=True)
def grant_roles(request: Request) -> Document:
    """Adds to a user's roles."""
    return _update(request, {"$addToSet": {"roles": {"$each": _roles(request)}}})


@command("revokeRolesFromUser", required=["roles"], writes=True)
def revoke_roles(request: Request) -> Document:
    """Takes from a user's roles."""
    return _update(request, {"$pullAll": {"roles": _roles(request)}})


@command("dropUser", writes=True)
def drop_user(request: Request) -> Document:
    """Removes a user."""
    perform(Delete(_users(request), {"_id": _existing(request)["_id"]}))
    return {}


@command("dropAllUsersFromDatabase", writes=True)
def drop_all_users(request: Request) -> Document:
    """Removes the users of a database."""
    return {"n": perform(Delete(_users(request), {"db": request.options["$db"]}, True)).deleted}


@command(
    "usersInfo",
    optional=("showCredentials", "showPrivileges", "showAuthenticationRestrictions", "filter"),
)
def users_info(request: Request) -> Document:
    """Some users by name, those of the database for 1, or everyone for `{forAllDBs: true}`."""
    options, which = request.options, request.subject
    if is_number(which) or which == {"forAllDBs": True}:
        query = {"db": options["$db"]} if is_number(which) else {}
    else:
        named = [
            _in_database(request, u, "user") for u in (which if type(which) is list else [which])
        ]
        query = {"_id": {"$in": ["{db}.{user}".format_map(user) for user in named]}}
    query = {"$and": [query, options.document("filter")]}
    users = Search(_users(request), query, sort={"user": 1, "db": 1}).find().to_list()
    for user in users:
        take = dict.get if options.flag("showCredentials") else dict.pop
        user["mechanisms"] = list(take(user, "credentials", {}))
    return {"users": users}


def _payload(request: Request) -> bytes:
    if not isinstance(payload := request.options["payload"], bytes):
        raise wrong_type(TYPE_MISMATCH, "binary data", payload, "'payload'")
    return bytes(payload)


@command(
    "saslStart",
    required=("mechanism", "payload"),
    optional=("autoAuthorize", "options"),
    stable=True,
)
def start_log_in(request: Request) -> Document:
    """Challenges a client to prove that it knows a user's password."""
    mechanism, first = request.options.text("mechanism"), _payload(request)
    if mechanism not in scram.MECHANISMS:
        raise AggregationError(334, f"the mechanism {brief(mechanism)} is not enabled; use SCRAM")
    user = user_with_id(request, f"{request.options['$db']}.{scram.user_in(first)}")
    if user is None or mechanism not in user.get("credentials", ()):
        raise scram.refusal()
    conversation = scram.conversation(mechanism, user["credentials"][mechanism], first)
    is_brief = bool(request.options.document("options").get("skipEmptyExchange"))
    request.connection.log_in = conversation, user, is_brief
    return {"conversationId": 1, "done": False, "payload": next(conversation)}


@command("saslContinue", required=("conversationId", "payload"), stable=True)
def continue_log_in(request: Request) -> Document:
    """Checks the proof. Older clients then send one more, empty message."""
    connection = request.connection
    if connection.log_in is None:
        raise AggregationError(17, "No SASL session state found")
    (conversation, user, is_brief), connection.log_in = connection.log_in, None
    try:
        payload = conversation.send(_payload(request))
    except StopIteration:
        payload, is_brief = b"", True
    if is_brief:
        connection.user = user
    else:
        connection.log_in = conversation, user, is_brief
    return {"conversationId": 1, "done": is_brief, "payload": payload}


@command("logout")
def log_out(request: Request) -> Document:
    """Forgets who has logged in on this connection."""
    request.connection.user = None
    return {}


@command("connectionStatus", optional=["showPrivileges"])
def connection_status(request: Request) -> Document:
    """Who has logged in on this connection."""
    user = request.connection.user
    names = [{"user": user["user"], "db": user["db"]}] if user else []
    roles = user.get("roles", []) if user else []
    return {"authInfo": {"authenticatedUsers": names, "authenticatedUserRoles": roles}}
