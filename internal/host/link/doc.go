// Package link reads and changes the links of one network namespace. It adds to netlink what that lacks:
// a mark of ownership, taps, offloads, sysctls and a record of who made a flood entry.
package link
