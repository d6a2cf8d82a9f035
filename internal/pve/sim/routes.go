package sim

import (
	"slices"
	"strings"
)

const vmRoute = "/nodes/{node}/qemu/{vmid}"

func newRoute(call string, g guard, h handler, s schema) *route {
	method, pattern, _ := strings.Cut(call, " ")
	pattern = strings.Replace(pattern, "VM", vmRoute, 1)
	rt := &route{method: method, pattern: pattern, segments: strings.Split(pattern[1:], "/"), guard: g, handle: h}
	inPath := schema{}
	for _, segment := range rt.segments {
		switch name := strings.Trim(segment, "{}"); {
		case segment == "{vmid}":
			inPath[name] = vmidField
		case name != segment:
			inPath[name] = text
		}
	}
	rt.schema = s.and(inPath)
	return rt
}

func anyone(*call) error { return nil }

// on asks for any of the privileges on a path, whose last segment may name a parameter.
func on(path string, privileges ...string) guard {
	prefix, param, _ := strings.Cut(strings.TrimSuffix(path, "}"), "{")
	return func(r *call) error { return r.require(prefix+r.args.str(param), privileges...) }
}

func onVM(privileges ...string) guard { return on("/vms/{vmid}", privileges...) }

// quorate wraps a handler that writes to the cluster file system.
func quorate(h handler) handler {
	return func(r *call) (any, error) {
		if err := r.checkQuorum(); err != nil {
			return nil, err
		}
		return h(r)
	}
}

func allRoutes(version int) []*route {
	return slices.Concat(vmRoutes(), agentRoutes(version), clusterRoutes(), accessRoutes(), controlRoutes())
}

func vmRoutes() []*route {
	count := integer.atLeast(0)
	power := schema{"skiplock": boolean, "timeout": count}
	write := configSchema.and(schema{"delete": array, "digest": text.maxLength(40), "skiplock": boolean, "force": boolean})
	configure := onVM("VM.Config.Disk", "VM.Config.CDROM", "VM.Config.CPU", "VM.Config.Memory",
		"VM.Config.Network", "VM.Config.HWType", "VM.Config.Options", "VM.Config.Cloudinit")
	audit, manage := onVM("VM.Audit"), onVM("VM.PowerMgmt")
	return []*route{
		newRoute("GET /nodes/{node}/qemu", anyone, (*call).listVMs, schema{"full": boolean}),
		newRoute("POST /nodes/{node}/qemu", anyone, quorate((*call).create),
			configSchema.and(schema{"vmid": vmidField.must(), "pool": poolField, "start": boolean, "storage": text, "unique": boolean})),
		newRoute("DELETE VM", onVM("VM.Allocate"), quorate((*call).destroy),
			schema{"purge": boolean, "destroy-unreferenced-disks": boolean, "skiplock": boolean}),
		newRoute("POST VM/clone", mayClone, (*call).clone, schema{
			"newid": vmidField.must(), "name": nameField, "description": text, "pool": poolField, "full": boolean, "target": nodeField,
			"storage": text, "format": oneOf("raw", "qcow2", "vmdk"), "snapname": text.maxLength(40), "bwlimit": count,
		}),
		newRoute("POST VM/template", onVM("VM.Allocate"), quorate((*call).makeTemplate), nil),
		newRoute("GET VM/feature", audit, (*call).feature, schema{"feature": oneOf("snapshot", "clone", "copy").must(), "snapname": text}),
		newRoute("GET VM/config", audit, (*call).readConfig, schema{"current": boolean}),
		newRoute("PUT VM/config", configure, quorate((*call).putConfig), write),
		newRoute("POST VM/config", configure, quorate((*call).postConfig), write.and(schema{"background_delay": integer.atLeast(1).atMost(30)})),
		newRoute("PUT VM/resize", onVM("VM.Config.Disk"), quorate((*call).resize), schema{
			"disk": text.matching(diskKey.String()).must(), "size": text.matching(`^\+?\d+(\.\d+)?[KMGT]?$`).must(),
			"digest": text.maxLength(40), "skiplock": boolean,
		}),
		newRoute("GET VM/status/current", audit, (*call).currentStatus, nil),
		newRoute("POST VM/status/start", manage, quorate((*call).start), power),
		newRoute("POST VM/status/stop", manage, (*call).stop, power.and(schema{"overrule-shutdown": boolean, "keepActive": boolean})),
		newRoute("POST VM/status/shutdown", manage, (*call).shutdown, power.and(schema{"forceStop": boolean, "keepActive": boolean})),
		newRoute("POST VM/status/reboot", manage, onRunningVM("qmreboot", (*task).powerCycle), schema{"timeout": count}),
		newRoute("POST VM/status/reset", manage, onRunningVM("qmreset", (*task).reboot), schema{"skiplock": boolean}),
		newRoute("POST VM/status/suspend", manage, onRunningVM("qmpause", setPaused(true)), schema{"skiplock": boolean}),
		newRoute("POST VM/status/resume", manage, onRunningVM("qmresume", setPaused(false)), schema{"skiplock": boolean}),
		newRoute("POST VM/migrate", onVM("VM.Migrate"), quorate((*call).migrate),
			schema{"target": nodeField.must(), "online": boolean, "with-local-disks": boolean, "bwlimit": count}),
	}
}

func clusterRoutes() []*route {
	count := integer.atLeast(0)
	members := schema{"vms": array, "storage": array, "delete": boolean, "allow-move": boolean, "comment": text}
	poolID := schema{"poolid": poolField.must()}
	managePool, manageHA := on("/pool/{poolid}", "Pool.Allocate"), on("/", "Sys.Console")
	resource := schema{
		"state": oneOf("started", "stopped", "enabled", "disabled", "ignored"), "comment": text, "max_restart": count, "max_relocate": count,
	}
	return []*route{
		newRoute("GET /version", anyone, (*call).version, nil),
		newRoute("GET /cluster/nextid", anyone, (*call).nextID, schema{"vmid": vmidField}),
		newRoute("GET /cluster/resources", anyone, (*call).resources, schema{"type": oneOf("vm", "storage", "node", "sdn")}),
		newRoute("GET /cluster/status", on("/", "Sys.Audit"), (*call).clusterStatus, nil),
		newRoute("PUT /cluster/options", on("/", "Sys.Modify"), quorate((*call).setOptions),
			schema{"next-id": text, "registered-tags": tagsField, "user-tag-access": text, "delete": array}),
		newRoute("GET /nodes", anyone, (*call).listNodes, nil),
		newRoute("GET /nodes/{node}/version", anyone, (*call).version, nil),
		newRoute("GET /nodes/{node}/status", on("/nodes/{node}", "Sys.Audit"), (*call).nodeStatus, nil),
		newRoute("GET /storage", anyone, (*call).storageConfig, nil),
		newRoute("GET /nodes/{node}/storage", anyone, (*call).nodeStorages, schema{"content": text, "storage": text, "enabled": boolean}),
		newRoute("GET /nodes/{node}/storage/{storage}/content", on("/storage/{storage}", "Datastore.Audit", "Datastore.AllocateSpace"),
			(*call).storageContent, schema{"content": text, "vmid": vmidField}),

		newRoute("GET /nodes/{node}/tasks", anyone, (*call).listTasks, schema{
			"source": oneOf("archive", "active", "all"), "typefilter": text, "userfilter": text, "vmid": vmidField,
			"errors": boolean, "start": count, "limit": count, "since": integer, "until": integer,
		}),
		newRoute("GET /nodes/{node}/tasks/{upid}/status", anyone, (*call).taskStatus, nil),
		newRoute("GET /nodes/{node}/tasks/{upid}/log", anyone, (*call).taskLog, schema{"start": count, "limit": count}),
		newRoute("DELETE /nodes/{node}/tasks/{upid}", anyone, (*call).abortTask, nil),

		newRoute("GET /pools", anyone, (*call).listPools, schema{"poolid": poolField, "type": oneOf("qemu", "lxc", "storage")}),
		newRoute("GET /pools/{poolid}", anyone, (*call).readPool, schema{"type": oneOf("qemu", "lxc", "storage")}),
		newRoute("POST /pools", managePool, quorate((*call).createPool), poolID.and(schema{"comment": text})),
		newRoute("PUT /pools", managePool, quorate((*call).updatePool), poolID.and(members)),
		newRoute("PUT /pools/{poolid}", managePool, quorate((*call).updatePool), members),
		newRoute("DELETE /pools", managePool, quorate((*call).deletePool), poolID),
		newRoute("DELETE /pools/{poolid}", managePool, quorate((*call).deletePool), nil),

		newRoute("GET /cluster/ha/resources", on("/", "Sys.Audit"), (*call).listHA, schema{"type": oneOf("ct", "vm")}),
		newRoute("GET /cluster/ha/resources/{sid}", on("/", "Sys.Audit"), (*call).readHA, nil),
		newRoute("POST /cluster/ha/resources", manageHA, quorate((*call).createHA), resource.and(schema{"sid": text.must(), "type": oneOf("ct", "vm")})),
		newRoute("PUT /cluster/ha/resources/{sid}", manageHA, quorate((*call).updateHA), resource),
		newRoute("DELETE /cluster/ha/resources/{sid}", manageHA, quorate((*call).deleteHA), schema{"purge": boolean}),
	}
}
