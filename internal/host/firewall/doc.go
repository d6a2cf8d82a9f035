// Package firewall makes an nftables table match a description of it, in one transaction.
package firewall
