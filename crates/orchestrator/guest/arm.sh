# shellcheck shell=sh
# The first steps for the Arm image. Its packages were only unpacked, so this does for them what their
# own scripts would have done, as far as the guests need it.

cp /usr/share/base-passwd/passwd.master /etc/passwd
cp /usr/share/base-passwd/group.master /etc/group
useradd --system --home-dir /run/sshd sshd
cp /usr/share/openssh/sshd_config /etc/ssh/
for file in auth account password session session-noninteractive; do
    echo "${file%-*} required pam_permit.so" >"/etc/pam.d/common-$file"
done
ln -s mawk /usr/bin/awk
ldconfig
