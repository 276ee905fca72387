#!/bin/sh
# Runs a command once no other with the same name is running.
#
#     DSFS_MOUNT=/data ./in-turn.sh backup rsync -a /home /backup
#
# It is 'dsfs enq CRON backup -- COMMAND' for where there is only the mount.
set -eu
name=$1
shift

# Opening to write waits for the enqueue, exclusively. To share it, open to read.
exec 9>"$DSFS_MOUNT/.ctl/enq/system/CRON/$name"

# The enqueue ends with this shell: what the command leaves running cannot keep it.
"$@" 9>&-
