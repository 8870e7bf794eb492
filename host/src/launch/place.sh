# Runs the cached shim, or asks for one first. The lines are joined into one, so each command ends
# in a semicolon. Variables start with _, to spare those that a command may inherit.
# Loading a locale, or the names of ids, would add a quarter to each small program.
_m=bsup:; _m=${_m}@TOKEN@:; echo ${_m}granted;
_o=$PWD; _p=$PATH; PATH=/usr/bin:/bin:$_p;
_u=$(LC_ALL=C uname -sm);
case $_u in @CASES@ *) echo "${_m}alien $_u"; exit 1;; esac;
_f=bsup-shim-$_h; _t=$_f.@TOKEN@;

good() { [ -f $1 ] && [ -O $1 ] && [ -x $1 ] && [ "$(LC_ALL=C sha256sum <$1)" = "$_h  -" ]; };

# The test for -x finds a noexec mount. The second cat takes the rest when the disk is full.
fetch() {
  true >$_t && chmod 700 $_t && [ -x $_t ] && echo ${_m}need $_c &&
  head -c $_n | { cat >$_t || cat >/dev/null; } && good $_t && mv -f $_t $_f;
};

# Once inside a folder that only we can change, no renaming of its parents can swap the shim.
try() {
  [ -d "$1" ] || mkdir -p -m 700 "$1";
  if [ -h "$1" ]; then :;
  elif cd "$1" && [ -O . ]; then
    case $(LC_ALL=C ls -ldn .) in drwx--[-S]---*)
      if good $_f || fetch; then
        echo "${_m}run $1/$_f"; PATH=$_p; PWD=$_o; unset OLDPWD; exec ./$_f --cached "$_o";
      fi;
      rm -f $_t;;
    esac;
  fi;
  echo "${_m}tried $1";
};

# Under sudo, HOME may be the operator's.
if [ -O "$HOME" ]; then try "$HOME/.cache/bsup"; fi;
_u=$(id -u);
for _d in @FOLDERS@; do try $_d$_u; done;
echo ${_m}nowhere; exit 1
