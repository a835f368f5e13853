# shellcheck shell=sh
# An SSH server for one connection, on standard input and output. The argument is the keys that may log in.
set -e
sshd=$(PATH="$PATH:/usr/sbin" command -v sshd) || { echo "the job's node or image has no sshd: install openssh-server" >&2; exit 127; }
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
trap exit TERM
ssh-keygen -q -t ed25519 -N '' -f "$folder/host"
printf '%s\n' "$1" >"$folder/keys"
# A login starts with no variables, and should have the job's.
variables=$(env | sed -nE 's/^((SLOTWISE_|CUDA_|MASTER_|PET_)[A-Z_]*|PATH|LD_LIBRARY_PATH)=([^"\\]*)$/"\1=\3"/p' | tr '\n' ' ')
cat >"$folder/config" <<END
HostKey $folder/host
AuthorizedKeysFile $folder/keys
AuthenticationMethods publickey
StrictModes no
LogLevel ERROR
Subsystem sftp internal-sftp
SetEnv $variables
END
"$sshd" -i -e -f "$folder/config"
