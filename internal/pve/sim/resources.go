package sim

import (
	"cmp"
	"fmt"
	"maps"
	"time"
)

// broadcast is what pvestatd last said of a VMID.
type broadcast struct {
	at                      time.Time
	name, status            string
	template                bool
	cpus, memoryMiB, uptime int
	diskBytes               int64
}

func (c *Cluster) runPvestatd() {
	for c.sleep(c.ctx, cmp.Or(c.lat.Broadcast, time.Second)) == nil {
		c.broadcast()
	}
}

func (c *Cluster) broadcast() {
	now := time.Now()
	for _, v := range c.vms {
		if !c.node(v.node).down.Load() {
			c.broadcasts[v.id] = broadcast{
				at: now, name: v.name(), status: v.runState(), template: v.config.template(),
				cpus: v.config.cpus(), memoryMiB: v.config.memoryMiB(), uptime: v.uptime(), diskBytes: v.config.bootDiskBytes(),
			}
		}
	}
	maps.DeleteFunc(c.broadcasts, func(_ int, b broadcast) bool { return now.Sub(b.at) > c.lat.BroadcastTTL })
}

func (c *Cluster) refreshBroadcasts() {
	if c.lat.Broadcast == 0 {
		c.broadcast()
	}
}

// Broadcast has pvestatd report now. With a long Latencies.Broadcast, a test decides what is stale.
func (c *Cluster) Broadcast() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.broadcast()
}

func (c *Cluster) guestRow(v *vm) object {
	row := object{"id": fmt.Sprintf("%s/%d", v.kind(), v.id), "vmid": v.id, "type": v.kind(), "node": v.node, "status": "unknown"}
	if b, ok := c.broadcasts[v.id]; ok {
		maps.Copy(row, object{
			"name": b.name, "status": b.status, "template": flag(b.template), "maxcpu": b.cpus, "uptime": b.uptime,
			"maxmem": int64(b.memoryMiB) << 20, "maxdisk": b.diskBytes,
			"cpu": 0, "mem": 0, "disk": 0, "netin": 0, "netout": 0, "diskread": 0, "diskwrite": 0,
		})
	}
	return row
}

func (r *call) guestRows() (rows []object) {
	r.refreshBroadcasts()
	for _, v := range r.sortedVMs() {
		if !r.may(vmPath(v.id), "VM.Audit") {
			continue
		}
		row := r.guestRow(v)
		row.setIf("tags", v.config["tags"])
		row.setIf("lock", v.config["lock"])
		row.setIf("hastate", r.ha[v.id])
		if v.pool != "" && r.may("/pool/"+v.pool, "Pool.Audit") {
			row["pool"] = v.pool
		}
		rows = append(rows, row)
	}
	return rows
}

func (c *Cluster) storageRow(s *Storage, n *node) object {
	row := object{
		"id": "storage/" + n.name + "/" + s.Name, "type": "storage", "storage": s.Name, "node": n.name,
		"plugintype": s.Type, "shared": flag(s.Shared), "content": s.Content, "status": "unknown",
	}
	if !n.down.Load() {
		row["status"], row["disk"], row["maxdisk"] = "available", c.usedBytes(s, n.name), int64(storageBytes)
	}
	return row
}

func (r *call) storageRows() (rows []object) {
	for _, s := range r.cfg.Storages {
		for _, n := range r.nodes {
			if !s.Disabled && s.on(n.name) && r.may("/storage/"+s.Name, "Datastore.Audit") {
				rows = append(rows, r.storageRow(&s, n))
			}
		}
	}
	return rows
}

func (c *Cluster) memory(n *node) (total, used int64) {
	for _, v := range c.vms {
		if v.running && v.node == n.name {
			used += int64(v.config.memoryMiB()) << 20
		}
	}
	total = int64(c.cfg.NodeMemoryMiB) << 20
	return total, min(used, total)
}

const idleCPU = 0.02

func (c *Cluster) uptime() int { return 1 + int(time.Since(c.born).Seconds()) }

func (r *call) nodeRow(n *node) object {
	row := object{"id": "node/" + n.name, "type": "node", "node": n.name, "status": "online"}
	if n.down.Load() {
		row["status"] = "offline"
	} else if r.may("/nodes/"+n.name, "Sys.Audit") {
		row["maxmem"], row["mem"] = r.memory(n)
		row["maxcpu"], row["cpu"], row["uptime"] = r.cfg.NodeCPUs, idleCPU, r.uptime()
	}
	return row
}

func (r *call) resources() (any, error) {
	wants := func(kind string) bool { return cmp.Or(r.args.str("type"), kind) == kind }
	var rows []object
	if wants("vm") {
		rows = r.guestRows()
	}
	if wants("node") {
		rows = append(rows, each(r.nodes, r.nodeRow)...)
	}
	if wants("storage") {
		rows = append(rows, r.storageRows()...)
	}
	return rows, nil
}

func (r *call) listNodes() (any, error) {
	return each(r.nodes, func(n *node) object {
		row := r.nodeRow(n)
		row["ssl_fingerprint"] = n.fingerprint
		return row
	}), nil
}

func (r *call) nodeStatus() (any, error) {
	total, used := r.memory(r.here)
	_, version := r.release()
	return object{
		"memory":  object{"total": total, "used": used, "free": total - used},
		"cpuinfo": object{"cpus": r.cfg.NodeCPUs, "cores": max(r.cfg.NodeCPUs/2, 1), "sockets": 1, "mhz": "2450.000"},
		"cpu":     idleCPU, "loadavg": []string{"0.10", "0.08", "0.05"}, "uptime": r.uptime(),
		"pveversion": "pve-manager/" + version + "/" + repoID,
	}, nil
}
