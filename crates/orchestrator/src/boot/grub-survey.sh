#!/bin/sh
# Prints what decides whether GRUB can boot an entry once. Changes nothing.
exec 2>/dev/null
section menu && cat /boot/grub/grub.cfg
section other_menu && ls /boot/grub2/grub.cfg
section loader_info && tr -d '\0' </sys/firmware/efi/efivars/LoaderInfo-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f
section missing && for tool in grub-editenv grub-probe grub-reboot grub-script-check; do
    command -v "$tool" >/dev/null || echo "$tool"
done
section environment_size && wc -c </boot/grub/grubenv
section environment && grub-editenv /boot/grub/grubenv list
section file_system && grub-probe --target=fs /boot/grub
section abstraction && grub-probe --target=abstraction /boot/grub
section kexec && grep -E '^LOAD_KEXEC="?true' /etc/default/kexec
section kexec_loaded && cat /sys/kernel/kexec_loaded
section custom && ls /boot/grub/custom.cfg
exit 0
