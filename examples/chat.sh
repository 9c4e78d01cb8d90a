#!/bin/sh
# The same call with grpcurl, which learns the contract from the server's reflection.
#
#   GATEWAY=HOST:PORT TOKEN=… sh examples/chat.sh

grpcurl -plaintext -expand-headers -H 'authorization: Bearer ${TOKEN}' \
  -d '{"messages": [{"role": "MESSAGE_ROLE_USER", "content": "What is a ledger?"}]}' \
  "$GATEWAY" crewline.llm.v1.ChatService/Chat
