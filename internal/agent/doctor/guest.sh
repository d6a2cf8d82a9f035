# Prints what the guest knows, as lines of a key and a value. It changes nothing. Argument: the metadata address.
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
have() { command -v "$1" >/dev/null; }
say() { printf '%s %s \n' "$1" "$(tr '\n' ' ' | head -c 4000)"; }
exec 2>/dev/null

if have ip; then
	ip -o -4 address | say addresses
	ip route get "$1" | say route
fi
if have curl; then
	curl -sf --noproxy '*' -m 10 "http://$1/meta-data" | say meta-data
elif have wget; then
	timeout 10 wget -qO- "http://$1/meta-data" | say meta-data
fi
if have cloud-init; then
	cat /var/lib/cloud/data/instance-id | say instance
	cat /var/lib/cloud/data/previous-instance-id | say previous
	cat /run/cloud-init/result.json | say result
fi
