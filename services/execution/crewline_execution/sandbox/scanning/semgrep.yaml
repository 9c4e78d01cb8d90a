# Semgrep's published rules need the network, so these cover what bandit can't read.
rules:
  - id: evaluated-text
    languages: [javascript, typescript]
    severity: ERROR
    message: Text that isn't a constant is run as code.
    patterns:
      - pattern-either:
          - pattern: eval(...)
          - pattern: new Function(...)
      - pattern-not: eval("...")
      - pattern-not: new Function("...")
  - id: assembled-shell-command
    languages: [javascript, typescript]
    severity: ERROR
    message: A shell command is built from a variable. Use execFile with a list of arguments.
    patterns:
      - pattern-either:
          - pattern: require("child_process").$RUN($COMMAND, ...)
          - pattern: require("node:child_process").$RUN($COMMAND, ...)
          - pattern: child_process.$RUN($COMMAND, ...)
          - pattern: $RUN(`...${$VALUE}...`, ...)
          - pattern: $RUN("..." + $VALUE, ...)
      - metavariable-regex: { metavariable: $RUN, regex: "^exec(Sync)?$" }
      - pattern-not: $ANY("...", ...)
  - id: assembled-query
    languages: [javascript, typescript]
    severity: ERROR
    message: A query is built from a variable. Pass it as a parameter.
    patterns:
      - pattern-either:
          - pattern: $DB.$QUERY(`...${$VALUE}...`, ...)
          - pattern: $DB.$QUERY("..." + $VALUE, ...)
      - metavariable-regex: { metavariable: $QUERY, regex: "^(query|execute|prepare)$" }
      - pattern-not: $ANY("...", ...)
  - id: text-as-html
    languages: [javascript, typescript]
    severity: WARNING
    message: A variable is written into the page as HTML. Use textContent, or escape it.
    patterns:
      - pattern: $ELEMENT.innerHTML = $VALUE
      - pattern-not: $ELEMENT.innerHTML = "..."
  - id: unchecked-certificate
    languages: [javascript, typescript]
    severity: ERROR
    message: TLS certificates aren't checked.
    pattern: "({rejectUnauthorized: false})"
  - id: unchecked-certificate-go
    languages: [go]
    severity: ERROR
    message: TLS certificates aren't checked.
    pattern: "tls.Config{..., InsecureSkipVerify: true, ...}"
  - id: assembled-query-go
    languages: [go]
    severity: ERROR
    message: A query is built from a variable. Pass it as a parameter.
    patterns:
      - pattern: $DB.$QUERY(..., fmt.Sprintf(...), ...)
      - metavariable-regex: { metavariable: $QUERY, regex: "^(Query|QueryRow|Exec)(Context)?$" }
