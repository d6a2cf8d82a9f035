package agent

import (
	"fmt"
	"net/http"

	"drover/api/host"
)

func refusal(status int, code host.Code, format string, args ...any) error {
	return &host.Error{Status: status, Code: code, Message: fmt.Sprintf(format, args...)}
}

// invalid refuses a request that would be wrong on any host.
func invalid(format string, args ...any) error {
	return refusal(http.StatusBadRequest, "", format, args...)
}

// unusable refuses a request that names something this host lacks.
func unusable(format string, args ...any) error {
	return refusal(http.StatusUnprocessableEntity, "", format, args...)
}

// conflict refuses a request that clashes with another resource, or with the state of its own.
func conflict(format string, args ...any) error {
	return refusal(http.StatusConflict, "", format, args...)
}

func noRoom(format string, args ...any) error {
	return refusal(http.StatusConflict, host.CodeNoRoom, format, args...)
}

func addressInUse(format string, args ...any) error {
	return refusal(http.StatusConflict, host.CodeAddressInUse, format, args...)
}
