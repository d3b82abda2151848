package fairshare

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	maxFormulaBytes = 500
	maxTerms        = 16
	// Outside these weights, rates would round to nothing or usage saturate.
	lightest, heaviest = 0.001, 10_000
)

var errFormula = errors.New("write amounts times walltime, such as ncpus*walltime or (ncpus + 16*ngpus + mem/4gb)*walltime")

// term is a number times resources.
type term struct {
	factor    float64
	resources []string
}

// ParseFormula reads fairshare_usage_res: sums and products of numbers and
// resources, which must come to a weighted sum of amounts times walltime. As in
// OpenPBS, sizes count in kb. cput stands for ncpus*walltime, since a CPU that a
// job holds is lost to others whether it computes or not.
func ParseFormula(text string, config *pbs.Config) ([]pbs.UsageWeight, error) {
	if len(text) > maxFormulaBytes {
		return nil, fmt.Errorf("write at most %d bytes", maxFormulaBytes)
	}
	for _, sign := range []string{"(", ")", "+", "*", "/"} {
		text = strings.ReplaceAll(text, sign, " "+sign+" ")
	}
	p := &parser{words: strings.Fields(text)}
	terms := p.sum()
	if p.failed || len(p.words) > 0 {
		return nil, errFormula
	}
	var weights []pbs.UsageWeight
	for _, term := range terms {
		weight, err := term.weight(config)
		if err != nil {
			return nil, err
		}
		weights = append(weights, weight)
	}
	return weights, nil
}

func (t term) weight(config *pbs.Config) (pbs.UsageWeight, error) {
	amounts := slices.DeleteFunc(slices.Clone(t.resources), func(name string) bool { return name == pbs.ResWalltime })
	if len(amounts) > 1 || len(t.resources) != len(amounts)+1 {
		return pbs.UsageWeight{}, errFormula
	}
	weight, usual, what := pbs.UsageWeight{Factor: t.factor}, t.factor, "a job"
	if len(amounts) == 1 {
		weight.Resource, what = amounts[0], "one of "+amounts[0]
		switch def, _ := config.Resource(weight.Resource); def.Kind {
		case pbs.KindLong:
		case pbs.KindFloat:
			weight.Factor /= pbs.WholeFactor
		case pbs.KindSize:
			weight.Factor, usual, what = t.factor/(1<<10), t.factor*(1<<20), "1gb of "+def.Name
		default:
			return weight, fmt.Errorf("%s is no resource of type long, float or size: see \"list resource\"", weight.Resource)
		}
	}
	if !(usual >= lightest && usual <= heaviest) {
		return weight, fmt.Errorf("%s would weigh %g: scale the formula so that each weight is from %g to %d (sizes count in kb, so write mem/1gb)", what, usual, lightest, heaviest)
	}
	return weight, nil
}

type parser struct {
	words  []string
	failed bool
}

func (p *parser) take(word string) bool {
	found := len(p.words) > 0 && p.words[0] == word
	if found {
		p.words = p.words[1:]
	}
	return found
}

func (p *parser) sum() []term {
	terms := p.product()
	for p.take("+") {
		terms = append(terms, p.product()...)
	}
	p.failed = p.failed || len(terms) > maxTerms
	return terms
}

func (p *parser) product() []term {
	terms := p.operand()
	for !p.failed {
		dividing := p.take("/")
		if !dividing && !p.take("*") {
			break
		}
		others := p.operand()
		if p.failed = p.failed || len(terms)*len(others) > maxTerms || dividing && (len(others) != 1 || others[0].resources != nil); p.failed {
			break
		}
		var products []term
		for _, left := range terms {
			for _, right := range others {
				factor := left.factor * right.factor
				if dividing {
					factor = left.factor / right.factor
				}
				products = append(products, term{factor, slices.Concat(left.resources, right.resources)})
			}
		}
		terms = products
	}
	return terms
}

func (p *parser) operand() []term {
	if p.take("(") {
		terms := p.sum()
		p.failed = p.failed || !p.take(")")
		return terms
	}
	if p.take(pbs.ResCPUTime) {
		return []term{{1, []string{pbs.ResCPUs, pbs.ResWalltime}}}
	}
	if len(p.words) == 0 || strings.ContainsAny(p.words[0][:1], ")+*/-") {
		p.failed = true
		return nil
	}
	word := p.words[0]
	p.words = p.words[1:]
	if !strings.ContainsAny(word[:1], ".0123456789") {
		return []term{{1, []string{word}}}
	}
	if number, err := strconv.ParseFloat(word, 64); err == nil {
		return []term{{factor: number}}
	}
	size, err := pbs.ParseValue(pbs.KindSize, word)
	p.failed = p.failed || err != nil
	return []term{{factor: float64(size.N) / (1 << 10)}}
}
