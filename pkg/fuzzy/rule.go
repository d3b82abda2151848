// Package fuzzy is the rules that score waiting jobs, such as "if short and
// narrow and long-waiting then urgent": their wording and their meaning.
//
// The state machine stores rules, so the numbers of the terms are a format.
package fuzzy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// MostRules bounds what a job costs to score, and what a person has to read.
const MostRules = 16

// Quality is something about a job that a rule can test.
type Quality int

// The qualities, in the order in which a rule is printed.
const (
	Length Quality = iota
	Width
	Walltime
	Wait
	// Qualities is their number.
	Qualities
)

// Term is how much of a quality a rule asks for.
type Term int8

// The terms. Any leaves the quality out of the rule.
const (
	Any Term = iota
	Low
	Middle
	High
)

// termNames has the words for Low, Middle and High.
var termNames = [Qualities][]string{
	Length:   {"short", "medium-length", "long"},
	Width:    {"narrow", "medium-width", "wide"},
	Walltime: {"low-walltime", "medium-walltime", "high-walltime"},
	Wait:     {"fresh", "medium-waiting", "long-waiting"},
}

// Verdict is what a rule does to the jobs that it fits.
type Verdict int8

// The verdicts, from the front of the line to the back.
const (
	Urgent Verdict = iota
	Favoured
	Deferred
	Unhurried
)

var verdictNames = []string{Urgent: "urgent", Favoured: "favoured", Deferred: "deferred", Unhurried: "unhurried"}

// Rule tests at least one quality.
type Rule struct {
	If   [Qualities]Term `json:"if"`
	Then Verdict         `json:"then"`
}

var errForm = errors.New("write if TERM [and TERM]... then VERDICT, such as: if short and narrow then urgent")

// Parse reads one rule, with its terms in any order and any case.
func Parse(text string) (Rule, error) {
	words := strings.Fields(strings.ToLower(text))
	then := len(words) - 2
	if then < 2 || words[0] != "if" || words[then] != "then" {
		return Rule{}, errForm
	}
	var rule Rule
	for at, word := range words[1:then] {
		if at%2 == 0 {
			if err := rule.require(word); err != nil {
				return Rule{}, err
			}
		} else if word != "and" {
			return Rule{}, fmt.Errorf("%.40q stands where \"and\" belongs: join terms with and, and put a comma between rules", word)
		}
	}
	if words[then-1] == "and" {
		return Rule{}, errForm
	}
	verdict := slices.Index(verdictNames, strings.Replace(words[then+1], "favored", "favoured", 1))
	if verdict < 0 {
		return Rule{}, fmt.Errorf("%.40q is no verdict: write one of %s", words[then+1], strings.Join(verdictNames, ", "))
	}
	rule.Then = Verdict(verdict)
	return rule, nil
}

func (r *Rule) require(word string) error {
	for quality, names := range termNames {
		at := slices.Index(names, word)
		if at < 0 {
			continue
		}
		if earlier := r.If[quality]; earlier != Any {
			return fmt.Errorf("%q follows %q: a rule takes only one of %s", word, names[earlier-Low], strings.Join(names, ", "))
		}
		r.If[quality] = Low + Term(at)
		return nil
	}
	return fmt.Errorf("%.40q is no term: write one of %s", word, strings.Join(slices.Concat(termNames[:]...), ", "))
}

// Terms is the words of the rule's conditions.
func (r Rule) Terms() (words []string) {
	for quality, term := range r.If {
		if term != Any {
			words = append(words, termNames[quality][term-Low])
		}
	}
	return words
}

func (r Rule) String() string {
	return "if " + strings.Join(r.Terms(), " and ") + " then " + verdictNames[r.Then]
}

// Rules is a rule base. Its order does not matter.
type Rules []Rule

// ParseAll reads a rule from each text.
func ParseAll(texts []string) (rules Rules, err error) {
	for _, text := range texts {
		rule, err := Parse(text)
		if err != nil {
			return nil, err
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

// Texts is what ParseAll reads.
func (rs Rules) Texts() (texts []string) {
	for _, rule := range rs {
		texts = append(texts, rule.String())
	}
	return texts
}

func (rs Rules) String() string { return strings.Join(rs.Texts(), ",") }
