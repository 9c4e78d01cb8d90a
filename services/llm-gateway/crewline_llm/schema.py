"""The gateway's schema. Each feature declares its tables on it."""

from crewline_common.tables import new_metadata

metadata = new_metadata()


def append_only(table: str) -> None:
    metadata.info["statements"].append(
        f"CREATE TRIGGER append_only BEFORE DELETE OR UPDATE ON {table}\n"
        "    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change()"
    )
