// Package netns makes, names and enters Linux network namespaces. A namespace is an open file.
package netns
