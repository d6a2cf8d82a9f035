package sim

import (
	"maps"
	"slices"
	"strings"
)

func accessRoutes() []*route {
	roles, users := on("/access", "Sys.Modify"), on("/access/groups", "User.Modify")
	acl := func(r *call) error { return r.require(cleanPath(r.args.str("path")), "Permissions.Modify") }
	id := text.format(`^[A-Za-z0-9._-]+$`, "value contains invalid characters")
	return []*route{
		newRoute("GET /access/permissions", anyone, (*call).permissions, schema{"path": text}),
		newRoute("GET /access/roles", anyone, (*call).listRoles, nil),
		newRoute("GET /access/roles/{roleid}", anyone, (*call).readRole, nil),
		newRoute("POST /access/roles", roles, quorate((*call).createRole), schema{"roleid": id.must(), "privs": array}),
		newRoute("PUT /access/roles/{roleid}", roles, quorate((*call).updateRole), schema{"privs": array, "append": boolean}),
		newRoute("DELETE /access/roles/{roleid}", roles, quorate((*call).deleteRole), nil),
		newRoute("POST /access/users", users, quorate((*call).createUser), schema{
			"userid": text.format(`^[^\s:/!=@]+@(pve|pam)$`, "value does not look like a valid user name").must(), "comment": text,
		}),
		newRoute("POST /access/users/{userid}/token/{tokenid}", users, quorate((*call).createToken), schema{"privsep": boolean, "comment": text}),
		newRoute("DELETE /access/users/{userid}/token/{tokenid}", users, quorate((*call).deleteToken), nil),
		newRoute("GET /access/acl", anyone, (*call).listACL, nil),
		newRoute("PUT /access/acl", acl, quorate((*call).updateACL), schema{
			"path": text.must(), "roles": array.must(), "users": array, "tokens": array, "propagate": boolean, "delete": boolean,
		}),
	}
}

func (p privileges) object() object {
	o := object{}
	for name, propagates := range p {
		o[name] = flag(propagates)
	}
	return o
}

func cleanPath(path string) string { return "/" + strings.Trim(path, "/") }

func (r *call) permissions() (any, error) {
	if r.args.has("path") {
		return object{r.args.str("path"): r.privilegesOn(cleanPath(r.args.str("path"))).object()}, nil
	}
	paths := []string{"/", "/access", "/access/groups", "/nodes", "/pool", "/sdn", "/storage", "/vms"}
	for key := range r.access.acl {
		paths = append(paths, key.path)
	}
	for _, p := range r.pools {
		paths = append(paths, each(p.storages, func(s string) string { return "/storage/" + s })...)
	}
	for _, v := range r.vms {
		if v.pool != "" {
			paths = append(paths, vmPath(v.id))
		}
	}
	all := object{}
	for _, path := range paths {
		if held := r.privilegesOn(path); len(held) > 0 {
			all[path] = held.object()
		}
	}
	return all, nil
}

func builtinRole(name string) bool {
	return name == "Administrator" || name == "NoAccess" || strings.HasPrefix(name, "PVE")
}

func (r *call) listRoles() (any, error) {
	return each(slices.Sorted(maps.Keys(r.access.roles)), func(name string) object {
		return object{"roleid": name, "privs": strings.Join(r.access.roles[name], ","), "special": flag(builtinRole(name))}
	}), nil
}

func (r *call) readRole() (any, error) {
	privs, ok := r.access.roles[r.args.str("roleid")]
	if !ok {
		return nil, fail("role '%s' does not exist", r.args.str("roleid"))
	}
	reply := object{}
	for _, p := range privs {
		reply[p] = 1
	}
	return reply, nil
}

func (r *call) createRole() (any, error) {
	name := r.args.str("roleid")
	if _, exists := r.access.roles[name]; exists {
		return nil, fail("create role failed: role '%s' already exists", name)
	}
	if builtinRole(name) {
		return nil, badParam("roleid", "cannot use role ID starting with the (case-insensitive) 'PVE' namespace")
	}
	if err := r.access.setRole(name, r.args.list("privs")); err != nil {
		return nil, fail("create role failed: %v", err)
	}
	return nil, nil
}

func (r *call) editableRole() (string, error) {
	name := r.args.str("roleid")
	if builtinRole(name) {
		return "", fail("auto-generated role '%s' cannot be modified", name)
	}
	_, err := r.readRole()
	return name, err
}

func (r *call) updateRole() (any, error) {
	name, err := r.editableRole()
	if err == nil {
		privs := r.args.list("privs")
		if r.args.on("append") {
			privs = append(privs, r.access.roles[name]...)
		}
		err = r.access.setRole(name, privs)
	}
	if err != nil {
		return nil, fail("update role failed: %v", err)
	}
	return nil, nil
}

func (r *call) deleteRole() (any, error) {
	name, err := r.editableRole()
	if err != nil {
		return nil, fail("delete role failed: %v", err)
	}
	delete(r.access.roles, name)
	for _, roles := range r.access.acl {
		delete(roles, name)
	}
	return nil, nil
}

func (r *call) createUser() (any, error) {
	user := r.args.str("userid")
	if r.access.users[user] {
		return nil, fail("create user failed: user '%s' already exists", user)
	}
	r.access.users[user] = true
	return nil, nil
}

func (r *call) createToken() (any, error) {
	user, name := r.args.str("userid"), r.args.str("tokenid")
	if !r.access.users[user] {
		return nil, fail("no such user ('%s')", user)
	}
	if r.access.tokens[user+"!"+name] != nil {
		return nil, badParam("tokenid", "Token already exists.")
	}
	t := r.access.addToken(user, name, r.args.onOr("privsep", true))
	return object{"full-tokenid": t.ID, "value": t.Secret, "info": object{"privsep": flag(t.separated)}}, nil
}

func (r *call) deleteToken() (any, error) {
	user, name := r.args.str("userid"), r.args.str("tokenid")
	id := user + "!" + name
	if r.access.tokens[id] == nil {
		return nil, fail("no such token '%s' for user '%s'", name, user)
	}
	delete(r.access.tokens, id)
	maps.DeleteFunc(r.access.acl, func(key aclKey, _ map[string]bool) bool { return key.subject == id })
	return nil, nil
}

func (r *call) listACL() (any, error) {
	var rows []object
	for key, roles := range r.access.acl {
		if key.subject == rootUser || !r.may("/access", "Sys.Audit") {
			continue
		}
		kind := "user"
		if strings.Contains(key.subject, "!") {
			kind = "token"
		}
		for role, propagate := range roles {
			rows = append(rows, object{"path": key.path, "ugid": key.subject, "type": kind, "roleid": role, "propagate": flag(propagate)})
		}
	}
	return rows, nil
}

func (r *call) updateACL() (any, error) {
	subjects := append(r.args.list("users"), r.args.list("tokens")...)
	for _, subject := range subjects {
		if !r.access.users[subject] && r.access.tokens[subject] == nil {
			return nil, fail("ACL update failed: user '%s' does not exist", subject)
		}
	}
	for _, role := range r.args.list("roles") {
		if _, ok := r.access.roles[role]; !ok {
			return nil, fail("ACL update failed: role '%s' does not exist", role)
		}
		for _, subject := range subjects {
			if key := (aclKey{cleanPath(r.args.str("path")), subject}); r.args.on("delete") {
				delete(r.access.acl[key], role)
			} else {
				r.access.assign(key, role, r.args.onOr("propagate", true))
			}
		}
	}
	return nil, nil
}
