package userfile

import (
	"encoding/json"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// jsonReader gives valid JSON the form of parsed YAML. The YAML parser would refuse some of it, such as \/ and \ud83d\udc11.
type jsonReader struct {
	text   string
	tokens *json.Decoder
	// line and column are those of the byte at offset.
	offset, line, column int
}

func parseJSON(text string) (*yaml.Node, error) {
	r := &jsonReader{text: text, tokens: json.NewDecoder(strings.NewReader(text)), line: 1, column: 1}
	r.tokens.UseNumber()
	return r.value()
}

func (r *jsonReader) value() (*yaml.Node, error) {
	r.moveToNextToken()
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line, Column: r.column}
	token, err := r.tokens.Token()
	switch token := token.(type) {
	case json.Delim:
		if node.Kind = yaml.SequenceNode; token == '{' {
			node.Kind = yaml.MappingNode
		}
		for r.tokens.More() {
			item, err := r.value()
			if err != nil {
				return nil, err
			}
			node.Content = append(node.Content, item)
		}
		_, err = r.tokens.Token()
	case string:
		node.Tag, node.Value = "!!str", token
	case nil:
		node.Value = "null"
	default:
		node.Value = fmt.Sprint(token)
	}
	return node, err
}

func (r *jsonReader) moveToNextToken() {
	start := len(r.text) - len(strings.TrimLeft(r.text[r.tokens.InputOffset():], ",: \t\n"))
	for _, character := range r.text[r.offset:start] {
		if r.column++; character == '\n' {
			r.line, r.column = r.line+1, 1
		}
	}
	r.offset = start
}
