# Every key is in /usr/share/doc/drover-agent/agent.md.
# After a change, run `systemctl restart drover-agent`. Guests are not disturbed.

api:
  # The token is made at the first start, in /var/lib/drover/token. Any address but loopback needs TLS.
  address: 127.0.0.1
  port: 8080
  # tls: {cert: tls.crt, key: tls.key}

prometheus:
  address: 127.0.0.1
  port: 9090
