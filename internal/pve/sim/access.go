package sim

import (
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

const rootUser = "root@pam"

// Token is an API token.
type Token struct {
	ID     string // user@realm!name
	Secret string
}

// Value returns user@realm!name=secret, which follows "PVEAPIToken=" in the Authorization header.
func (t Token) Value() string { return t.ID + "=" + t.Secret }

// Grant gives privileges on a path and below it.
type Grant struct {
	Path       string
	Privileges []string
}

type token struct {
	Token
	user      string
	separated bool // privsep: it has only what both it and its user were granted
}

type aclKey struct{ path, subject string }

// privileges maps a name to its propagate flag.
type privileges map[string]bool

// access is user.cfg.
type access struct {
	known  []string // the privileges of this version
	users  map[string]bool
	tokens map[string]*token
	roles  map[string][]string
	acl    map[aclKey]map[string]bool // roles, with their propagate flags
}

func newAccess(version int) access {
	known := strings.Fields(`Datastore.Allocate Datastore.AllocateSpace Datastore.AllocateTemplate Datastore.Audit
		Group.Allocate Mapping.Audit Mapping.Modify Mapping.Use Permissions.Modify Pool.Allocate Pool.Audit Realm.Allocate
		Realm.AllocateUser SDN.Allocate SDN.Audit SDN.Use Sys.AccessNetwork Sys.Audit Sys.Console Sys.Incoming Sys.Modify
		Sys.PowerMgmt Sys.Syslog User.Modify VM.Allocate VM.Audit VM.Backup VM.Clone VM.Config.CDROM VM.Config.CPU
		VM.Config.Cloudinit VM.Config.Disk VM.Config.HWType VM.Config.Memory VM.Config.Network VM.Config.Options VM.Console
		VM.Migrate VM.PowerMgmt VM.Snapshot VM.Snapshot.Rollback`)
	if version == 8 {
		known = append(known, "VM.Monitor")
	} else {
		known = append(known, "VM.GuestAgent.Audit", "VM.GuestAgent.FileRead", "VM.GuestAgent.FileSystemMgmt",
			"VM.GuestAgent.FileWrite", "VM.GuestAgent.Unrestricted", "VM.Replicate")
	}
	containing := func(part string) []string {
		return slices.DeleteFunc(slices.Clone(known), func(p string) bool { return !strings.Contains(p, part) })
	}
	return access{
		known: known, users: map[string]bool{rootUser: true}, tokens: map[string]*token{},
		acl: map[aclKey]map[string]bool{{"/", rootUser}: {"Administrator": true}},
		roles: map[string][]string{
			"Administrator": known, "NoAccess": nil, "PVEAuditor": containing(".Audit"), "PVEVMAdmin": containing("VM."),
			"PVEDatastoreUser": {"Datastore.AllocateSpace", "Datastore.Audit"}, "PVESDNUser": {"SDN.Audit", "SDN.Use"},
			"PVEPoolUser": {"Pool.Audit"}, "PVEPoolAdmin": containing("Pool."), "PVETemplateUser": {"VM.Audit", "VM.Clone"},
		},
	}
}

func (a *access) addToken(user, name string, separated bool) *token {
	t := &token{Token{ID: user + "!" + name, Secret: newUUID()}, user, separated}
	a.tokens[t.ID] = t
	return t
}

func newUUID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // never fails
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

func (a *access) setRole(name string, privs []string) error {
	for _, p := range privs {
		if !slices.Contains(a.known, p) {
			return fail("invalid privilege '%s'", p)
		}
	}
	a.roles[name] = privs
	return nil
}

func (a *access) assign(key aclKey, role string, propagate bool) {
	if a.acl[key] == nil {
		a.acl[key] = map[string]bool{}
	}
	a.acl[key][role] = propagate
}

func (a *access) authenticate(header string) (*token, error) {
	value, ok := strings.CutPrefix(header, "PVEAPIToken=")
	if !ok {
		return nil, &apiError{status: http.StatusUnauthorized, message: "No ticket", form: noBody}
	}
	id, secret, _ := strings.Cut(value, "=")
	t := a.tokens[id]
	if t == nil || subtle.ConstantTimeCompare([]byte(secret), []byte(t.Secret)) != 1 {
		return nil, &apiError{status: http.StatusUnauthorized, message: "Authentication failed!", form: noBody}
	}
	return t, nil
}

// rolesOn returns the roles of the nearest entry at or above path: a deeper entry replaces what it would inherit.
func (a *access) rolesOn(path, subject string) map[string]bool {
	if roles := a.acl[aclKey{path, subject}]; len(roles) > 0 {
		return roles
	}
	for len(path) > 1 {
		path = path[:max(strings.LastIndex(path, "/"), 1)]
		inherited := maps.Clone(a.acl[aclKey{path, subject}])
		maps.DeleteFunc(inherited, func(_ string, propagate bool) bool { return !propagate })
		if len(inherited) > 0 {
			return inherited
		}
	}
	return nil
}

// poolsOf returns the pools that the VM or storage at path is in now.
func (c *Cluster) poolsOf(path string) (names []string) {
	if id, ok := strings.CutPrefix(path, "/vms/"); ok {
		if v := c.vms[atoi(id)]; v != nil && v.pool != "" {
			return []string{v.pool}
		}
	} else if storage, ok := strings.CutPrefix(path, "/storage/"); ok {
		for name, p := range c.pools {
			if slices.Contains(p.storages, storage) {
				names = append(names, name)
			}
		}
	}
	return names
}

func (c *Cluster) subjectHolds(subject, path, privilege string) (held, propagates bool) {
	sources := []map[string]bool{c.access.rolesOn(path, subject)}
	for _, name := range c.poolsOf(path) {
		sources = append(sources, c.access.rolesOn("/pool/"+name, subject))
	}
	for i, roles := range sources {
		for role, propagate := range roles {
			if role == "NoAccess" {
				return false, false
			}
			if slices.Contains(c.access.roles[role], privilege) {
				held, propagates = true, propagates || propagate && i == 0
			}
		}
	}
	return held, propagates
}

func (r *call) holds(path, privilege string) (held, propagates bool) {
	held, propagates = r.subjectHolds(r.token.user, path, privilege)
	if held && r.token.separated {
		own, ownPropagates := r.subjectHolds(r.token.ID, path, privilege)
		return own, propagates && ownPropagates
	}
	return held, propagates
}

func (r *call) privilegesOn(path string) privileges {
	all := privileges{}
	for _, p := range r.access.known {
		if held, propagates := r.holds(path, p); held {
			all[p] = propagates
		}
	}
	return all
}

// may reports whether the caller has any of the privileges.
func (r *call) may(path string, anyOf ...string) bool {
	return slices.ContainsFunc(anyOf, func(p string) bool {
		held, _ := r.holds(path, p)
		return held
	})
}

func (r *call) require(path string, anyOf ...string) error {
	if r.may(path, anyOf...) {
		return nil
	}
	return forbidden(path + ", " + strings.Join(anyOf, "|"))
}

func vmPath(vmid int) string { return "/vms/" + strconv.Itoa(vmid) }

// Token returns Drover's own token, which has DroverGrants.
func (c *Cluster) Token() Token { return c.droverToken }

// AdminToken returns an administrator's token. Like any token, it is not root.
func (c *Cluster) AdminToken() Token { return c.adminToken }

// DroverGrants returns Drover's least privileges: on the pool, on each storage for images, and on the bridge vmbr0.
func (c *Cluster) DroverGrants() []Grant {
	grants := []Grant{
		{"/pool/" + c.cfg.Pool, []string{
			"Pool.Audit", "VM.Allocate", "VM.Audit", "VM.Clone", "VM.Config.CPU", "VM.Config.Disk", "VM.Config.Memory",
			"VM.Config.Options", "VM.PowerMgmt", agentPrivileges(c.cfg.Version)[0],
		}},
		{"/sdn/zones/localnetwork/vmbr0", []string{"SDN.Use"}},
	}
	for _, s := range c.cfg.Storages {
		if s.holdsImages() {
			grants = append(grants, Grant{"/storage/" + s.Name, []string{"Datastore.AllocateSpace", "Datastore.Audit"}})
		}
	}
	return grants
}

// Without returns the grants less the named privileges.
func Without(grants []Grant, names ...string) []Grant {
	return each(grants, func(g Grant) Grant {
		return Grant{g.Path, slices.DeleteFunc(slices.Clone(g.Privileges), func(p string) bool { return slices.Contains(names, p) })}
	})
}

// NewToken makes the user NAME@pve and a token with exactly these grants. It refuses a privilege that this version lacks.
func (c *Cluster) NewToken(name string, grants ...Grant) (Token, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.grantToken(name, grants)
}

func (c *Cluster) grantToken(name string, grants []Grant) (Token, error) {
	user := name + "@pve"
	if c.access.users[user] {
		return Token{}, fmt.Errorf("user %s already exists", user)
	}
	role := func(i int) string { return fmt.Sprintf("%s-%d", name, i) }
	for i, g := range grants {
		if err := c.access.setRole(role(i), g.Privileges); err != nil {
			return Token{}, err
		}
	}
	c.access.users[user] = true
	t := c.access.addToken(user, "provider", true)
	for i, g := range grants {
		c.access.assign(aclKey{g.Path, user}, role(i), true)
		c.access.assign(aclKey{g.Path, t.ID}, role(i), true)
	}
	return t.Token, nil
}
