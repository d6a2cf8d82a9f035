package scripted

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"hash"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

func cat(c *call) error {
	_, names, err := c.options("")
	if err != nil {
		return err
	}
	return c.eachInput(names, func(_ string, content []byte) error { return c.write(content) })
}

// amount reads the options of head and tail.
func (c *call) amount() (count int, text string, inBytes bool, names []string, err error) {
	opts, names, err := c.options("c:n:")
	if err != nil {
		return 0, "", false, nil, err
	}
	text = cmp.Or(opts['c'], opts['n'], "10")
	if count, err = strconv.Atoi(text); err != nil || count < 0 {
		return 0, "", false, nil, fmt.Errorf("invalid count %q", text)
	}
	return count, text, opts.has("c"), names, nil
}

func head(c *call) error {
	count, _, inBytes, names, err := c.amount()
	if err != nil {
		return err
	}
	if inBytes && len(names) == 1 {
		content, err := c.readUpTo(names[0], min(count, maxFileBytes))
		return errors.Join(err, c.write(content[:min(count, len(content))]))
	}
	return c.eachInput(names, func(_ string, content []byte) error {
		if inBytes {
			return c.write(content[:min(count, len(content))])
		}
		lines := slices.Collect(bytes.Lines(content))
		return c.write(bytes.Join(lines[:min(count, len(lines))], nil))
	})
}

func tail(c *call) error {
	count, text, inBytes, names, err := c.amount()
	if err != nil {
		return err
	}
	start := func(length int) int {
		if text[0] == '+' {
			return min(max(count-1, 0), length)
		}
		return max(length-count, 0)
	}
	return c.eachInput(names, func(_ string, content []byte) error {
		if inBytes {
			return c.write(content[start(len(content)):])
		}
		lines := slices.Collect(bytes.Lines(content))
		return c.write(bytes.Join(lines[start(len(lines)):], nil))
	})
}

func wc(c *call) error {
	opts, names, err := c.options("lwc")
	if err != nil {
		return err
	}
	return c.eachInput(names, func(name string, content []byte) error {
		var fields []string
		for i, count := range []int{bytes.Count(content, []byte("\n")), len(bytes.Fields(content)), len(content)} {
			if len(opts) == 0 || opts.has("lwc"[i:i+1]) {
				fields = append(fields, strconv.Itoa(count))
			}
		}
		if name != "-" {
			fields = append(fields, name)
		}
		return c.println(strings.Join(fields, " "))
	})
}

// basicSyntax swaps the escapes by which a basic regular expression differs from an extended one.
var basicSyntax = strings.NewReplacer(`\\`, `\\`, `\|`, `|`, `\(`, `(`, `\)`, `)`, `\{`, `{`, `\}`, `}`, `\+`, `+`, `\?`, `?`,
	`|`, `\|`, `(`, `\(`, `)`, `\)`, `{`, `\{`, `}`, `\}`, `+`, `\+`, `?`, `\?`)

func grepPattern(opts options) (*regexp.Regexp, error) {
	pattern := opts['e']
	if opts.has("F") {
		pattern = regexp.QuoteMeta(pattern)
	} else if !opts.has("E") {
		pattern = basicSyntax.Replace(pattern)
	}
	for letter, form := range map[string]string{"x": "^(?:%s)$", "w": `\b(?:%s)\b`, "i": "(?i:%s)"} {
		if opts.has(letter) {
			pattern = fmt.Sprintf(form, pattern)
		}
	}
	return regexp.Compile(pattern)
}

func grep(c *call) error {
	opts, names, err := c.options("EFIRacilqrsvwxhoe:")
	if err == nil && !opts.has("e") {
		if len(names) == 0 {
			return errOperand
		}
		opts['e'], names = names[0], names[1:]
	}
	pattern, patternErr := grepPattern(opts)
	if err := errors.Join(err, patternErr); err != nil {
		fmt.Fprintln(c.stderr, "grep:", err)
		return exit(2)
	}
	var files []string
	for _, name := range names {
		if !opts.has("rR") || !c.disk.isDir(c.abs(name)) {
			files = append(files, name)
			continue
		}
		for _, info := range c.disk.tree(c.abs(name)) {
			if !info.IsDir() {
				files = append(files, info.path)
			}
		}
	}
	if len(names) > 0 && len(files) == 0 {
		return exit(1)
	}
	found := false
	err = c.eachInput(files, func(name string, content []byte) error {
		var matches []string
		for line := range strings.Lines(string(content)) {
			line = strings.TrimSuffix(line, "\n")
			if opts.has("o") {
				matches = append(matches, pattern.FindAllString(line, -1)...)
			} else if pattern.MatchString(line) != opts.has("v") {
				matches = append(matches, line)
			}
		}
		found = found || len(matches) > 0
		prefix := ""
		if (len(names) > 1 || opts.has("rR")) && !opts.has("h") {
			prefix = name + ":"
		}
		switch {
		case opts.has("q"):
			matches = nil
		case opts.has("c"):
			matches = []string{strconv.Itoa(len(matches))}
		case opts.has("l") && len(matches) > 0:
			return c.println(name)
		}
		for _, match := range matches {
			fmt.Fprintln(c.stdout, prefix+match)
		}
		return nil
	})
	switch {
	case err != nil && (!found || !opts.has("q")):
		return exit(2)
	case !found:
		return exit(1)
	}
	return nil
}

var setNames = strings.NewReplacer(`\n`, "\n", `\t`, "\t", `\r`, "\r", `\000`, "\x00", `\0`, "\x00", `\\`, `\`,
	"[:upper:]", "A-Z", "[:lower:]", "a-z", "[:digit:]", "0-9", "[:alpha:]", "A-Za-z", "[:alnum:]", "0-9A-Za-z", "[:space:]", " \t-\r")

func byteSet(text string) []byte {
	var set []byte
	for text = setNames.Replace(text); text != ""; text = text[1:] {
		first := int(text[0])
		if len(text) > 2 && text[1] == '-' {
			text = text[2:]
		}
		for b := first; b <= int(text[0]); b++ {
			set = append(set, byte(b))
		}
	}
	return set
}

func tr(c *call) error {
	opts, sets, err := c.options("cd")
	if err != nil {
		return err
	}
	sets = append(sets, "", "")
	from, to := byteSet(sets[0]), byteSet(sets[1])
	if len(to) == 0 && !opts.has("d") {
		return errOperand
	}
	return c.eachInput(nil, func(_ string, content []byte) error {
		var result []byte
		for _, b := range content {
			switch i := bytes.IndexByte(from, b); {
			case (i >= 0) == opts.has("c"):
				result = append(result, b)
			case opts.has("d"):
			case i < 0 || i >= len(to):
				result = append(result, to[len(to)-1])
			default:
				result = append(result, to[i])
			}
		}
		return c.write(result)
	})
}

func tee(c *call) error {
	opts, names, err := c.options("a")
	if err != nil {
		return err
	}
	content, err := c.read("-")
	if err != nil {
		return err
	}
	return c.each(append(names, "/dev/stdout"), func(name string) error {
		w, err := c.open(name, !opts.has("a"))
		if err == nil {
			_, err = w.Write(content)
		}
		return err
	})
}

// cut takes one field or character, or one range of them.
func cut(c *call) error {
	opts, names, err := c.options("c:d:f:")
	if err != nil {
		return err
	}
	from, to, isRange := strings.Cut(cmp.Or(opts['f'], opts['c']), "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.Atoi(cmp.Or(from, "1"))
	last, lastErr := strconv.Atoi(cmp.Or(to, strconv.Itoa(maxFileBytes)))
	if firstErr != nil || lastErr != nil || first < 1 || last < first {
		return errors.New("invalid list")
	}
	separator := ""
	if opts.has("f") {
		separator = cmp.Or(opts['d'], "\t")
	}
	return c.eachInput(names, func(_ string, content []byte) error {
		for line := range strings.Lines(string(content)) {
			fields := strings.Split(strings.TrimSuffix(line, "\n"), separator)
			if separator == "" || len(fields) > 1 {
				fields = fields[min(first-1, len(fields)):min(last, len(fields))]
			}
			fmt.Fprintln(c.stdout, strings.Join(fields, separator))
		}
		return nil
	})
}

func sortLines(c *call) error {
	opts, names, err := c.options("u")
	if err != nil {
		return err
	}
	var lines []string
	err = c.eachInput(names, func(_ string, content []byte) error {
		for line := range strings.Lines(string(content)) {
			lines = append(lines, strings.TrimSuffix(line, "\n")+"\n")
		}
		return nil
	})
	if slices.Sort(lines); opts.has("u") {
		lines = slices.Compact(lines)
	}
	return errors.Join(err, c.write([]byte(strings.Join(lines, ""))))
}

func seq(c *call) error {
	if len(c.args) == 0 || len(c.args) > 2 {
		return errors.New("usage: seq [FIRST] LAST")
	}
	bounds := append([]string{"1"}, c.args...)[len(c.args)-1:]
	first, firstErr := strconv.Atoi(bounds[0])
	last, lastErr := strconv.Atoi(bounds[1])
	if err := errors.Join(firstErr, lastErr); err != nil {
		return err
	}
	var lines []byte
	for n := first; n <= last && len(lines) < maxFileBytes; n++ {
		lines = append(strconv.AppendInt(lines, int64(n), 10), '\n')
	}
	return c.write(lines)
}

func compare(c *call) error {
	opts, names, err := c.options("s")
	if err != nil || len(names) != 2 {
		return cmp.Or(err, errOperand)
	}
	a, aErr := c.read(names[0])
	b, bErr := c.read(names[1])
	if err := cmp.Or(aErr, bErr); err != nil || bytes.Equal(a, b) {
		return err
	}
	if !opts.has("s") {
		fmt.Fprintln(c.stdout, names[0], names[1], "differ")
	}
	return exit(1)
}

func base64Utility(c *call) error {
	opts, names, err := c.options("dw:")
	if err != nil {
		return err
	}
	width, err := strconv.Atoi(cmp.Or(opts['w'], "76"))
	if err != nil {
		return err
	}
	return c.eachInput(names, func(_ string, content []byte) error {
		if opts.has("d") {
			decoded, err := base64.StdEncoding.AppendDecode(nil, content)
			return errors.Join(c.write(decoded), err)
		}
		encoded := base64.StdEncoding.AppendEncode(nil, content)
		if width <= 0 {
			return c.write(encoded)
		}
		var lines []byte
		for line := range slices.Chunk(encoded, width) {
			lines = append(append(lines, line...), '\n')
		}
		return c.write(lines)
	})
}

func checksum(algorithm func() hash.Hash) func(*call) error {
	return func(c *call) error {
		_, names, err := c.options("")
		if err != nil {
			return err
		}
		return c.eachInput(names, func(name string, content []byte) error {
			sum := algorithm()
			sum.Write(content)
			return c.println(fmt.Sprintf("%x  %s", sum.Sum(nil), name))
		})
	}
}
