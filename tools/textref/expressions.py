"""Small templates, each of which is tried with every value as a, and as b."""

from jinja2 import Undefined

MISSING = Undefined(name="missing")

# Each is spelt alike in Python and in Jinja.
VALUES = [
    *["missing", "None", "True", "False", "0", "1", "-3", "7", "2.5", "-0.125", "3.0"],
    *["1e16", "1e-05", "9223372036854775807", "-123456789012345678901234567890"],
    *["''", "'a'", "' '", "'12'", "' -1_0.5e1 '", "'0x1f'", "'b a,B a'"],
    r"""'It\'s <b>a</b>  "well-known" &amp; (x_y)\n\n\tz\r\n'""",
    r"""'\u3000Straße ΟΔΟΣ ǆ İ 你好🙂\x1f\x7f\xa0\u2028'""",
    *["[]", "[3, 1, 2, 1]", "['b', 'A', 'a']", "[None, 1.5, 'a', [0]]", "('a', 'b')"],
    *[
        "[('k', 1), ('j', 2)]",
        "{}",
        "{'b': 1, 'a': 3, 'C': 2}",
        "{'items': [1], 1: {}}",
    ],
    "[{'k': 'b', 'n': 2}, {'k': 'a', 'n': 2}, {'k': 'B', 'n': 1}]",
    "[{'k': {'j': 0}}, {}]",
]


def each(pattern: str, variants: str) -> list[str]:
    """Puts each of the variants, which spaces divide, in place of the dollar sign."""
    return [pattern.replace("$", variant) for variant in variants.split()]


# A list around a result shows its type.
UNARY = [
    *each("{{ $ }}", "a a~a"),
    *each(
        "{{ [$] }}",
        """a -a +a (not(a)) a.k a.0 a[-1] a[1:] a[:-1] a[::-1] a[5:1:-2] a[-99:99:3] {a:1} dict(a)
        namespace(a) a**2 a**-1 2**(a%9) a*2 -1*a range(a%9) range(9,a%9,-2)|list range(5)[a%7:]
        a|safe+'<' '<'+a|e (a|safe)[1:] a|safe*2 a|safe|upper a|safe|trim a|safe|string
        a|safe|indent a|safe|replace('a','<') (a|safe).split() a|safe|title a|safe|tojson
        a.items()|list a.items()|length a.keys()[0] a.values()|last a.items()|tojson""",
    ),
    *each(
        "{{ [a|$] }}",
        """abs capitalize center(9) center(10) count default('d') d('d',true) default dictsort
        dictsort(true) dictsort(by='value',reverse=true) escape forceescape filesizeformat
        filesizeformat(true) first float float(default=none) format format(1) indent
        indent(2,true) indent('>',blank=true) int int(9) int(base=16) int(0,0) join join(',')
        join('',attribute='k') last length list lower max max(true) max(attribute='n') min
        pprint replace('a','xy') replace('','-',2) replace(1,2) round round(1) round(-1) round(2)
        round(0,'ceil') round(1,'floor') safe sort sort(true) sort(case_sensitive=true)
        sort(attribute='n,k') sort(attribute='n',reverse=true) sort(attribute=1) string striptags
        sum sum('n',10) sum(start=[]) title tojson tojson(indent=2) tojson(indent=0)
        tojson(indent='\\t') tojson(true) tojson(sort_keys=true) tojson(separators=(',',':'))
        tojson(other=1) trim trim('ab') string|truncate(9) string|truncate(9,true,'~',0) upper
        urlencode wordcount wordwrap(7) wordwrap(3,false,'|') wordwrap(9,break_on_hyphens=false)
        attr('k') groupby('k') groupby('k',case_sensitive=true) groupby('x',0) xmlattr""",
    ),
    *each(
        "{{ a|$|list }}",
        """batch(2) batch(3,0) items map('upper') map('default',1,true) map(attribute='k')
        map(attribute='k.j',default=5) map(attribute='0') map reject reject('string') reverse
        rejectattr('k') rejectattr('k','equalto','a') select select('odd') select('>',1)
        select('in','abc') selectattr('k') selectattr('k','defined') selectattr('n','ne',2)
        slice(2) slice(3,0) unique unique(true) unique(attribute='n')""",
    ),
    *each(
        "{{ a is $ }}",
        """boolean callable defined escaped even false filter float integer iterable lower mapping
        none number odd sequence string test true undefined upper sameas(none) sameas(false)""",
    ),
    *each(
        "{{ [a.$] }}",
        """capitalize() casefold() center(8,'*') copy() count('') count('a',1,-1) endswith(('x','a'))
        endswith('a',0,3) expandtabs(4) find('a',3) find('',99) find('好') format(1) get('a')
        get('x',2) index('a') index(1,2) isalnum() isalpha() isascii() isdecimal() isdigit()
        isidentifier() islower() isnumeric() isprintable() isspace() istitle() isupper()
        is_integer() items() keys() ljust(4) lower() lstrip() pop() replace('a','',1) rindex('a')
        rjust(4,'é') rsplit() rsplit(none,1) rsplit('a',1) rstrip() split() split(maxsplit=1)
        split(none,0) split(sep='a',maxsplit=1) splitlines() splitlines(true) startswith('a',2)
        strip() strip(chars='a') swapcase() title() upper() values() zfill(5)""",
    ),
    *each(
        "{{ '%$' % (a,) }}",
        "s r a d i 5s -5s| .2s 05d +d .3d x #X o f .1f 08.2f e .2E g .3g #g c % y",
    ),
    *each(
        "{{ '{$}'.format(a) }}",
        """!s !r !a : :s :5 :>5 :*^6 :.2 :d :05d :+ :, :_ :=+6 :x :#b :c :f :.0f :,.2f :08.2f :e
        :g :.3 :.1% :010, 0[0] 0.k""",
    ),
    "{% for x in a %}{{ [x] }}{{ loop.last }}{% else %}none{% endfor %}",
    "{% set x, y = a %}{{ [y, x] }}",
]

BINARY = [
    *each("{{ [a $ b] }}", "+ - / // % == != < <= > >= in and or"),
    *each("{{ a is $(b) }}", "divisibleby eq ge in"),
    *each(
        "{{ [a.$(b)] }}",
        """count endswith find get index join lstrip partition removeprefix removesuffix rfind
        rpartition rsplit split startswith strip""",
    ),
    *each("{{ [$] }}", "a[b] a[b:] a[::b] a|join(b) [a,b]|max [a,b]|unique|list"),
    "{{ [a * b] if a is number and b is number }}",
]
