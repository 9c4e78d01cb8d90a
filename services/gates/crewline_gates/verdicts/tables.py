import sqlalchemy as sa

from crewline.common.v1.identity_pb2 import Scope
from crewline.gates.v1.verdicts_pb2 import Verdict
from crewline_common.tables import Proto
from crewline_gates.schema import metadata

# A commit of a pull request, put before the gates.
submissions = sa.Table(
    "submissions",
    metadata,
    sa.Column("position", sa.BigInteger, sa.Identity(), primary_key=True),
    sa.Column("project_id", sa.ForeignKey("projects.id"), nullable=False),
    sa.Column("pull_request_id", sa.Text, nullable=False),
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Column("commit", sa.Text, nullable=False),
    sa.Column("target_protected", sa.Boolean, nullable=False),
    sa.Column("infra", sa.Boolean, nullable=False),
    sa.Column("task_key", sa.Text, nullable=False),
    sa.Column("scope", Proto(Scope), nullable=False),
    sa.Index("submissions_by_pull_request", "project_id", "pull_request_id"),
)

verdicts = sa.Table(
    "verdicts",
    metadata,
    sa.Column("position", sa.BigInteger, sa.Identity(), primary_key=True),
    sa.Column("project_id", sa.ForeignKey("projects.id"), nullable=False),
    sa.Column("pull_request_id", sa.Text, nullable=False),
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Column("verdict", Proto(Verdict), nullable=False),
    sa.Index("verdicts_by_pull_request", "project_id", "pull_request_id"),
)
metadata.info["statements"].append(
    "CREATE TRIGGER append_only BEFORE DELETE OR UPDATE ON verdicts\n"
    "    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change()"
)
