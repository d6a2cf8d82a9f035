// Package metadata writes and serves the documents that cloud-init's NoCloud source reads.
package metadata

import (
	"fmt"
	"net"

	"go.yaml.in/yaml/v3"
)

const (
	// Address is where guests find the service, on port 80.
	Address = "169.254.169.254"
	// User is the account that gets the SSH key and the password.
	User = "syonad"
	// MaxUserData is in bytes.
	MaxUserData = 1 << 20

	cloudConfig = "#cloud-config\n"
)

// Instance is what a guest's documents are made from.
type Instance struct {
	Name string
	ID   string
	MACs []net.HardwareAddr
	// UserData is nil if none was given, which differs from empty.
	UserData     []byte
	SSHKey       string
	PasswordHash string
}

// Documents maps a file name, which is also its path on the server, to its content.
type Documents map[string][]byte

type metaData struct {
	InstanceID    string `yaml:"instance-id"`
	LocalHostname string `yaml:"local-hostname"`
}

type vendorData struct {
	Users []account `yaml:"users"`
}

type account struct {
	Name         string `yaml:"name"`
	Shell        string `yaml:"shell"`
	Sudo         string `yaml:"sudo"`
	LockPassword bool   `yaml:"lock_passwd"`
	// Unlike passwd, hashed_passwd also applies to an account that is already on the disk.
	PasswordHash quoted   `yaml:"hashed_passwd,omitempty"`
	Keys         []quoted `yaml:"ssh_authorized_keys,omitempty"`
}

// quoted is free text. Between double quotes, every YAML version reads it the same way.
type quoted string

func (q quoted) MarshalYAML() (any, error) {
	return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: string(q)}, nil
}

type networkConfig struct {
	Version   int                 `yaml:"version"`
	Ethernets map[string]ethernet `yaml:"ethernets"`
}

type ethernet struct {
	Match struct {
		MAC quoted `yaml:"macaddress"`
	} `yaml:"match"`
	DHCP4 bool `yaml:"dhcp4"`
}

// Documents renders all four documents.
func (i Instance) Documents() (Documents, error) {
	if len(i.UserData) > MaxUserData {
		return nil, fmt.Errorf("user-data has %d bytes; the limit is %d", len(i.UserData), MaxUserData)
	}
	// An empty vendor-data is still served: cloud-init would retry a 404 for ten seconds.
	docs := Documents{"user-data": i.UserData, "vendor-data": {}}
	if i.UserData == nil {
		docs["user-data"] = []byte(cloudConfig + "{}\n")
	}
	var err error
	if docs["meta-data"], err = yaml.Marshal(metaData{i.ID, i.Name}); err != nil {
		return nil, fmt.Errorf("writing meta-data: %w", err)
	}
	if docs["network-config"], err = yaml.Marshal(i.network()); err != nil {
		return nil, fmt.Errorf("writing network-config: %w", err)
	}
	if i.SSHKey != "" || i.PasswordHash != "" {
		text, err := yaml.Marshal(vendorData{[]account{i.account()}})
		if err != nil {
			return nil, fmt.Errorf("writing vendor-data: %w", err)
		}
		docs["vendor-data"] = append([]byte(cloudConfig), text...)
	}
	return docs, nil
}

func (i Instance) account() account {
	user := account{
		Name: User, Shell: "/bin/bash", Sudo: "ALL=(ALL) NOPASSWD:ALL",
		LockPassword: i.PasswordHash == "", PasswordHash: quoted(i.PasswordHash),
	}
	if i.SSHKey != "" {
		user.Keys = []quoted{quoted(i.SSHKey)}
	}
	return user
}

func (i Instance) network() networkConfig {
	config := networkConfig{Version: 2, Ethernets: map[string]ethernet{}}
	for n, mac := range i.MACs {
		nic := ethernet{DHCP4: true}
		nic.Match.MAC = quoted(mac.String())
		config.Ethernets[fmt.Sprint("nic", n)] = nic
	}
	return config
}
