package sim

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	statusUnreachable = 595
	statusHopFailed   = 596
	jsonType          = "application/json;charset=UTF-8"
	gzipAbove         = 1024
)

// object is a JSON object. Which keys a Proxmox reply has, and their order, varies from one to the next.
type object map[string]any

// page is a list that is sent with a top-level total.
type page struct {
	rows  []object
	total int
}

type bodyForm int

const (
	jsonBody bodyForm = iota
	plainBody
	noBody
)

// apiError is a failure in Proxmox's words.
type apiError struct {
	status  int
	message string
	fields  object
	form    bodyForm
}

func (e *apiError) Error() string { return e.message }

// errHangUp closes the connection without a reply.
var errHangUp = &apiError{status: Disconnect}

func fail(format string, args ...any) error {
	return &apiError{status: http.StatusInternalServerError, message: fmt.Sprintf(format, args...)}
}

func badParams(fields object) error {
	return &apiError{status: http.StatusBadRequest, message: "Parameter verification failed.", fields: fields}
}

func badParam(name, format string, args ...any) error {
	return badParams(object{name: fmt.Sprintf(format, args...)})
}

func forbidden(detail string) error {
	if detail != "" {
		detail = " (" + detail + ")"
	}
	return &apiError{status: http.StatusForbidden, message: "Permission check failed" + detail}
}

func refuse(status int, format string, args ...any) error {
	return &apiError{status: status, message: fmt.Sprintf(format, args...), form: plainBody}
}

func asAPIError(err error) *apiError {
	if e, ok := errors.AsType[*apiError](err); ok {
		return e
	}
	return &apiError{status: http.StatusInternalServerError, message: err.Error()}
}

func writeData(w http.ResponseWriter, r *http.Request, data any) {
	reply := object{"data": data}
	if p, ok := data.(page); ok {
		reply = object{"data": p.rows, "total": p.total}
	}
	body := encode(reply)
	if len(body) > gzipAbove && strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		var packed bytes.Buffer
		zw, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed) // the level is valid
		_, _ = zw.Write(body)
		_ = zw.Close()
		body = packed.Bytes()
		w.Header().Set("Content-Encoding", "gzip")
	}
	w.Header().Set("Server", "pve-api-daemon/3.0")
	w.Header().Set("Content-Type", jsonType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	_, _ = w.Write(body) // a client that left is not our failure
}

// writeError takes the connection over, since net/http cannot send a reason phrase, and closes it.
func (c *Cluster) writeError(w http.ResponseWriter, e *apiError) {
	conn, out, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	if e.status == Disconnect {
		return
	}
	reason := e.message
	if end := strings.IndexAny(reason, "\r\n"); end >= 0 {
		reason = reason[:end]
	}
	_ = conn.SetWriteDeadline(time.Now().Add(time.Minute))
	fmt.Fprintf(out, "HTTP/1.1 %d %s\r\nServer: pve-api-daemon/3.0\r\nConnection: close\r\nDate: %s\r\n",
		e.status, reason, time.Now().UTC().Format(http.TimeFormat))
	var body []byte
	switch e.form {
	case jsonBody:
		reply := object{"data": nil}
		if !c.cfg.OldHTTP {
			reply["message"] = e.message + "\n"
		}
		if e.fields != nil {
			reply["errors"] = e.fields
		}
		body = encode(reply)
		fmt.Fprintf(out, "Content-Type: %s\r\n", jsonType)
	case plainBody:
		body = []byte(e.message)
		fmt.Fprint(out, "Content-Type: text/plain\r\n")
	}
	fmt.Fprintf(out, "Content-Length: %d\r\n\r\n%s", len(body), body)
	_ = out.Flush()
}

// encode writes JSON with keys in the map's random order, as Perl does.
func encode(value any) []byte {
	var buf bytes.Buffer
	leaves := json.NewEncoder(&buf)
	leaves.SetEscapeHTML(false)
	var write func(any)
	write = func(value any) {
		switch value := value.(type) {
		case object:
			buf.WriteByte('{')
			separator := ""
			for key, item := range value {
				buf.WriteString(separator)
				separator = ","
				write(key)
				buf.WriteByte(':')
				write(item)
			}
			buf.WriteByte('}')
		case []object:
			buf.WriteByte('[')
			for i, item := range value {
				if i > 0 {
					buf.WriteByte(',')
				}
				write(item)
			}
			buf.WriteByte(']')
		default:
			if err := leaves.Encode(value); err != nil {
				panic(err) // handlers return only strings, numbers and lists of them
			}
			buf.Truncate(buf.Len() - 1) // the encoder's newline
		}
	}
	write(value)
	return buf.Bytes()
}

// flag is Proxmox's form of a boolean.
func flag(b bool) int {
	if b {
		return 1
	}
	return 0
}

// setIf sets a key that is absent when its value is empty.
func (o object) setIf(key, value string) {
	if value != "" {
		o[key] = value
	}
}
