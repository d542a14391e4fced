#!/bin/sh
# Writes new random secrets to a file that only its owner can read. Never replaces one.
set -euC
umask 077

random() { od -An -N24 -tx1 /dev/urandom | tr -d ' \n'; }

# Hexadecimal needs no quoting in a URL, and 48 such digits are valid base64 for the webhook secret.
cat > "${1:?name the file to write, such as .env}" <<END
FACELINE_REDIS_PASSWORD=$(random)
FACELINE_POSTGRES_PASSWORD=$(random)
FACELINE_S3_ACCESS_KEY=$(random)
FACELINE_S3_SECRET_KEY=$(random)
FACELINE_API_KEY=$(random)
FACELINE_WEBHOOK_SECRET=whsec_$(random)
END
