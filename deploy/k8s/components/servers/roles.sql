-- A role and a schema for each service, so that none can read another's tables. Run it once with
-- psql 15 or newer, in Crewline's database, with the variables of secrets.sh in the environment.
\set ON_ERROR_STOP on
BEGIN;

\getenv gates GATES_DATABASE_PASSWORD
CREATE ROLE crewline_gates LOGIN PASSWORD :'gates' ROLE CURRENT_USER;
CREATE SCHEMA AUTHORIZATION crewline_gates;

\getenv llm LLM_GATEWAY_DATABASE_PASSWORD
CREATE ROLE crewline_llm LOGIN PASSWORD :'llm' ROLE CURRENT_USER;
CREATE SCHEMA AUTHORIZATION crewline_llm;

\getenv git GIT_DATABASE_PASSWORD
CREATE ROLE crewline_git LOGIN PASSWORD :'git' ROLE CURRENT_USER;
CREATE SCHEMA AUTHORIZATION crewline_git;

\getenv backlog BACKLOG_DATABASE_PASSWORD
CREATE ROLE crewline_backlog LOGIN PASSWORD :'backlog' ROLE CURRENT_USER;
CREATE SCHEMA AUTHORIZATION crewline_backlog;

\getenv execution EXECUTION_DATABASE_PASSWORD
CREATE ROLE crewline_execution LOGIN PASSWORD :'execution' ROLE CURRENT_USER;
CREATE SCHEMA AUTHORIZATION crewline_execution;

COMMIT;
