#!/bin/sh
# Prints what decides whether and how the host can boot an entry once. Changes nothing.
state=$1
exec 2>/dev/null
variables=/sys/firmware/efi/efivars
# Four bytes of attributes, then UTF-16. tail would seek in the file, which efivarfs refuses.
variable() { dd "if=$variables/$1-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f" bs=4k | tail -c +5 | tr -d '\0'; }
missing() { for tool; do command -v "$tool" >/dev/null || echo "$tool"; done; }

section kexec && grep -E '^LOAD_KEXEC="?true' /etc/default/kexec
section kexec_loaded && cat /sys/kernel/kexec_loaded
section kexec_disabled && cat /proc/sys/kernel/kexec_load_disabled
section kexec_missing && missing kexec
section images && ls -d /boot/vmlinuz-*
section firmware_next && ls "$variables/BootNext-8be4df61-93ca-11d2-aa0d-00e098032b8c"
until [ -d "$state" ] || [ -z "$state" ]; do state=${state%/*}; done
section state_file_system && stat -fc %T "$state/"
section installed && for root in $(realpath -e /boot /boot/efi /efi | sort -u); do
    for record in "$root"/iommu-lab/*/record.json; do
        [ -f "$record" ] || continue
        folder=${record%/*} has_initrd=false
        [ ! -f "$folder/initrd" ] || has_initrd=true
        for_grub=$(grub-mkrelpath "$folder" || grub2-mkrelpath "$folder")
        printf '%s\t%s\t%s\t%s\n' "$folder" "$for_grub" "$has_initrd" "$(cat "$record")"
    done
done
section loader_info && variable LoaderInfo

if variable LoaderInfo | grep -q systemd-boot; then
    section missing && missing bootctl
    section selected && variable LoaderEntrySelected
    section one_shot && variable LoaderEntryOneShot
    section variables && grep " $variables efivarfs rw" /proc/mounts
    section listing && bootctl --no-pager list
    section loader_conf && cat "$(bootctl -p)/loader/loader.conf" && variable LoaderConfigTimeout
    section entries && for root in $({ bootctl -x && bootctl -p; } | uniq); do
        grep -H '' "$root"/loader/entries/*.conf
    done
    exit 0
fi

tools=grub folder=/boot/grub
if command -v grub2-editenv >/dev/null && [ -d /boot/grub2 ]; then
    tools=grub2 folder=/boot/grub2
    # With UEFI, RHEL 8 keeps the menu itself on the EFI partition; later releases only a stub.
    for menu in /boot/efi/EFI/*/grub.cfg; do
        if [ -d /sys/firmware/efi ] && grep -q next_entry "$menu"; then folder=${menu%/*}; fi
    done
fi
section grub && echo "$tools $folder"
section menu && cat "$folder/grub.cfg"
section entries && grep -H '' /boot/loader/entries/*.conf
section missing && missing "$tools-editenv" "$tools-probe" "$tools-script-check"
section environment_size && wc -c <"$folder/grubenv"
section environment && "$tools-editenv" "$folder/grubenv" list
section file_system && "$tools-probe" --target=fs "$folder/"
section abstraction && "$tools-probe" --target=abstraction "$folder/"
section custom && ls "$folder/custom.cfg"
section custom_menu && cat "$folder/custom.cfg"
exit 0
